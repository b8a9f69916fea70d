"""The Python API for applying a model to image files, and for training on a directory of images."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pixelshot.pipeline.errors import PipelineError

if TYPE_CHECKING:
    from pixelshot.pipeline.apply.inputs import Caveat
    from pixelshot.pipeline.apply.sampling import complete, sample
    from pixelshot.pipeline.apply.scoring import Score, classify, score
    from pixelshot.pipeline.apply.training import train

__all__ = ["Caveat", "PipelineError", "Score", "classify", "complete", "sample", "score", "train"]

DEFAULT_MODEL = "omniglot"
_SUBMODULE_BY_NAME = {
    "Caveat": "inputs",
    "Score": "scoring",
    "classify": "scoring",
    "complete": "sampling",
    "sample": "sampling",
    "score": "scoring",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    """Import `name` lazily, so that `--help` does not load PyTorch and `score` does not load the trainer."""
    if name not in _SUBMODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_SUBMODULE_BY_NAME[name]}"), name)
