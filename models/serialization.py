"""Weights files: safetensors, with the architecture in the header. Nothing is pickled."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialize
from torch import Tensor

from pixelshot.models.allocation import AllocationLimitError, limit_allocations
from pixelshot.models.base import DensityModel
from pixelshot.models.catalog import get_module_name
from pixelshot.models.factory import IMPORT_PATH, build
from pixelshot.models.order_mixture import OrderMixture, mix_orders

FORMAT_VERSION = 2
RENAMED_IN_VERSION_2 = {"plenty": "shot_count_embedding", "places": "position_embedding"}
PRETRAINED_DIRECTORY = Path(__file__).parent / "pretrained"
PRETRAINED_NAMES = ("omniglot",)


def save(model: DensityModel, path: str | os.PathLike[str]) -> None:
    """Write a model to a weights file atomically.

    Args:
        model: A model returned by `build` or `load`.
        path: Output file. An interrupted write leaves an existing file unchanged.

    Raises:
        OSError: If the file cannot be written.
        ValueError: If `model` is a mixture of scan orders.
    """
    if isinstance(model, OrderMixture):
        raise ValueError(
            "a mixture of scan orders cannot be saved; save its `model`, and pass orders to load"
        )
    header = {"version": FORMAT_VERSION, "recipe": model.recipe, "preprocessing": model.preprocessing}
    weights = {name: tensor.contiguous().clone() for name, tensor in model.state_dict().items()}
    temp_path = Path(f"{os.fspath(path)}.part")
    temp_path.write_bytes(serialize(weights, {"pixelshot": json.dumps(header)}))
    temp_path.replace(path)


def load(
    path: str | os.PathLike[str], device: str | torch.device = "cpu", *, orders: int = 1
) -> DensityModel:
    """Load a model from a weights file.

    Args:
        path: A weights file, or the name of a pretrained model.
        device: Device to move the model to.
        orders: Number of scan orders to mix: up to 8 for square images, and 4 otherwise. A mixture has an
            exact likelihood, but no per-pixel probabilities.

    Returns:
        The model, in evaluation mode.

    Raises:
        FileNotFoundError: If `path` is neither a file nor the name of a pretrained model.
        ValueError: If the file is damaged, has a newer format version, exceeds the allocation limit, or names
            a custom model whose module has not been imported, or if `orders` is out of range.
    """
    weights_path = resolve_weights_path(path)
    try:
        with safe_open(weights_path, framework="pt") as reader:
            metadata = reader.metadata() or {}
            weights = {name: reader.get_tensor(name) for name in reader.keys()}  # noqa: SIM118 (not a dict)
    except SafetensorError as error:
        raise ValueError(f"{path} is damaged, or is not a safetensors file: {error}") from error
    if "pixelshot" not in metadata:
        raise ValueError(f"{path} was not written by PixelShot: it does not describe its architecture")
    with _translate_errors(path, "its header cannot be read"):
        header = json.loads(metadata["pixelshot"])
        is_newer = header["version"] > FORMAT_VERSION
    if is_newer:
        raise ValueError(f"{path} has format version {header['version']}; upgrade PixelShot to read it")
    with _translate_errors(path, "its header describes no model"):
        name = header["recipe"]["name"]
        needs_import = IMPORT_PATH.fullmatch(name) and get_module_name(name) not in sys.modules
    if needs_import:  # Importing executes code, so a file must not trigger an import.
        raise ValueError(
            f"{path} holds the model {name}. If you trust it, import {get_module_name(name)} first or, "
            f"on the command line, set PIXELSHOT_IMPORT={get_module_name(name)}"
        )
    with _translate_errors(path, "its header describes no model that this release can build"):
        limit = (
            nullcontext()
            if path in PRETRAINED_NAMES
            else limit_allocations(header["recipe"], weights_path.stat().st_size)
        )
        with torch.random.fork_rng(devices=[]), limit:  # Preserves the caller's RNG state.
            model = build(**header["recipe"])
        model.preprocessing = dict(header["preprocessing"])
    with _translate_errors(path, "its tensors do not match the architecture in its header"):
        model.load_state_dict(migrate_state_dict(weights, header["version"], model))
    for tensor_name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise ValueError(f"{path} is damaged: {tensor_name} has values that are not finite")
    return mix_orders(model, orders).to(device).eval()


def migrate_state_dict(weights: dict[str, Tensor], version: int, model: DensityModel) -> dict[str, Tensor]:
    """Rename the tensors of a state dict in format `version` to the names that `model` uses.

    A name that `model` still has is kept, because a custom model may define it.
    """
    if version >= 2:
        return weights
    current_names = model.state_dict().keys()

    def rename_key(name: str) -> str:
        return ".".join(RENAMED_IN_VERSION_2.get(part, part) for part in name.split("."))

    return {name if name in current_names else rename_key(name): tensor for name, tensor in weights.items()}


def resolve_weights_path(path: str | os.PathLike[str]) -> Path:
    """Return the file for `path`. A pretrained name shadows a file; `./name` selects the file."""
    weights_path = PRETRAINED_DIRECTORY / f"{path}.safetensors" if path in PRETRAINED_NAMES else Path(path)
    if not weights_path.is_file():
        raise FileNotFoundError(
            f"there is no weights file {weights_path}; pretrained models are: {', '.join(PRETRAINED_NAMES)}"
        )
    return weights_path


@contextmanager
def _translate_errors(path: str | os.PathLike[str], cause: str) -> Iterator[None]:
    try:
        yield
    except AllocationLimitError as error:
        raise ValueError(f"{path} is damaged, or exceeds a size limit: {error}") from error
    except (ArithmeticError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {cause}") from error
