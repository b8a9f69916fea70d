"""Checkpoints for resuming a run exactly. The schedule and the batches are derived from its progress."""

import io
import zipfile
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from pixelshot.models.base import DensityModel
from pixelshot.models.serialization import migrate_state_dict
from pixelshot.pipeline.errors import DamagedCheckpointError, PipelineError
from pixelshot.pipeline.training.optimizers import Optimizer
from pixelshot.pipeline.utils.files import write_atomically

FORMAT_VERSION = 2  # Matches the weights format. Version 1 has no version field.


def save_checkpoint(path: Path, model: DensityModel, optimizer: Optimizer, history: dict[str, Any]) -> None:
    state = {
        "version": FORMAT_VERSION,
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "history": history,
        "random": torch.get_rng_state(),
        "gpu_random": torch.cuda.get_rng_state() if model.device.type == "cuda" else None,
    }
    # Serialise in memory: when torch.save writes to a file, its error does not identify a full disk.
    torch.save(state, content := io.BytesIO())
    with write_atomically(path) as temp_path:
        temp_path.write_bytes(content.getbuffer())


def restore_checkpoint(path: Path, model: DensityModel, optimizer: Optimizer) -> dict[str, Any]:
    """Restore `model`, `optimizer` and the random state from `path`, and return the history's fields."""
    content = path.read_bytes()
    try:
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load does not verify the CRCs.
            raise zipfile.BadZipFile
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (EOFError, RuntimeError, UnpicklingError, ValueError, zipfile.BadZipFile) as error:
        message = f"the checkpoint {path} is damaged; delete it to train from step 0"
        raise DamagedCheckpointError(message) from error
    if (version := state.get("version", 1)) > FORMAT_VERSION:
        raise PipelineError(f"{path} has format version {version}; upgrade PixelShot to read it")
    state["history"]["best_weights"] = migrate_state_dict(state["history"]["best_weights"], version, model)
    model.load_state_dict(migrate_state_dict(state["model"], version, model))
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["random"])
    if state.get("gpu_random") is not None and model.device.type == "cuda":
        torch.cuda.set_rng_state(state["gpu_random"])
    return state["history"]
