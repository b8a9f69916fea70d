"""Loading a command's model, and reading image files with that model's preprocessing."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from pixelshot.models.base import AutoregressiveModel, DensityModel
from pixelshot.models.context import MAX_SHOTS
from pixelshot.models.order_mixture import OrderMixture, mix_orders
from pixelshot.models.serialization import load, resolve_weights_path
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.image_files import find_images
from pixelshot.pipeline.imaging.readers import build_reader

AnyPath = str | os.PathLike[str]
Paths = AnyPath | Iterable[AnyPath]


class Caveat(UserWarning):
    """A warning that a result is correct but easy to misinterpret, such as an NLL that is an upper bound."""


class Inputs:
    """A command's model and image reader, with the paths that the command reads."""

    def __init__(self, model: DensityModel | AnyPath, label: int | None, orders: int = 1) -> None:
        self.paths: list[Path] = []  # Every input file and directory; outputs must not replace them.
        if not isinstance(model, DensityModel):
            self.paths.append(resolve_weights_path(model))
            model = load(model)
        self.model = mix_orders(model, orders)
        self.reader = build_reader(model.preprocessing, model.shape, model.levels)
        if model.classes and label is None:
            raise PipelineError(f"a class-conditional model requires --label from 0 to {model.classes - 1}")
        if not model.classes and label is not None:
            raise PipelineError(f"--label is {label}, but the model is not class-conditional; omit --label")

    def find_files(self, paths: Paths) -> list[Path]:
        """List the image files in `paths`, searching directories recursively."""
        input_paths = normalize_paths(paths)
        files = [file for path in input_paths for file in find_images(path)]
        self.paths += input_paths + files
        return files

    def find_support_files(self, paths: Paths) -> list[Path]:
        """List the distinct image files in `paths`, and validate their count without decoding them."""
        input_paths = normalize_paths(paths)
        files = list(dict.fromkeys(self.find_files(input_paths)))
        locations = ", ".join(map(str, input_paths))
        hint = f"found {len(files)} in {locations}" if input_paths else "pass them with --support"
        if len(files) > MAX_SHOTS:
            raise PipelineError(f"the limit is {MAX_SHOTS} support images; {hint}")
        try:
            self.model.require_shots(len(files))
        except ValueError as error:
            raise PipelineError(f"{error}; {hint}") from error
        return files

    def read_images(self, files: Sequence[Path], prefix_rows: int | None = None) -> Tensor:
        """Preprocess `files` into uint8 [N,C,H,W]. `prefix_rows` is the number of rows a completion keeps."""
        progress_bar = tqdm(files, unit=" images", delay=2, leave=False, disable=None)
        pixels = np.array([self.reader.read(file, prefix_rows) for file in progress_bar], np.uint8)
        return torch.from_numpy(pixels).reshape(len(files), *self.model.shape)

    def require_autoregressive_model(self, operation: str) -> AutoregressiveModel:
        if isinstance(self.model, OrderMixture):
            raise PipelineError(
                f"cannot {operation}: a mixture of {self.model.order_count} scan orders has no per-pixel "
                "probabilities; set orders to 1"
            )
        if not isinstance(self.model, AutoregressiveModel):
            raise PipelineError(
                f"cannot {operation}: {type(self.model).__name__} is not an autoregressive model, "
                "so it has no per-pixel probabilities"
            )
        return self.model


def normalize_paths(paths: Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]


def find_duplicates(
    query_files: Sequence[Path], queries: Tensor, support_files: Sequence[Path], support: Tensor
) -> list[bool]:
    """Return whether each query has the same pixels as a support image, and warn about each that does."""
    file_by_pixels = {
        pixels.tobytes(): file for file, pixels in zip(support_files, support.numpy(), strict=True)
    }
    duplicates = [file_by_pixels.get(pixels.tobytes()) for pixels in queries.numpy()]
    for file, duplicate in zip(query_files, duplicates, strict=True):
        if duplicate:
            emit_warning(f"{file} has the same pixels as support image {duplicate}, which biases the result")
    return [duplicate is not None for duplicate in duplicates]


def emit_warning(message: str) -> None:
    warnings.warn(message, Caveat, stacklevel=3)


@contextmanager
def translate_errors() -> Iterator[None]:
    """Re-raise the built-in errors of the models and the file system as `PipelineError`."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise PipelineError(str(error)) from error
