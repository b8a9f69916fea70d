"""An MLflow model flavor. `mlflow.pyfunc.load_model` loads it wherever PixelShot is installed."""

import math
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
import torch

from pixelshot.models.base import DensityModel
from pixelshot.models.serialization import load


def save_model(weights_path: Path, directory: Path) -> None:
    # PixelShot is not listed: on a package index, its name could belong to an unrelated package.
    requirements = [
        f"{name}=={version(name).partition('+')[0]}" for name in ("mlflow", "numba", "safetensors", "torch")
    ]
    mlflow.pyfunc.save_model(
        directory, loader_module=__name__, data_path=weights_path, pip_requirements=requirements
    )


def _load_pyfunc(path: str) -> "Scorer":
    return Scorer(load(path))


@dataclass
class Scorer:
    model: DensityModel

    def get_raw_model(self) -> DensityModel:
        return self.model

    @torch.no_grad()
    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return the `nll` and `nats_per_dim` of each image.

        `model_input` is an array of images, or a dictionary of the arguments of `log_prob`: `images`, and
        optionally `support` and `label`.
        """
        arrays = model_input if isinstance(model_input, dict) else {"images": model_input}
        if "images" not in arrays or not set(arrays) <= {"images", "support", "label"}:
            raise ValueError(
                f"expected the key `images`, and optionally `support` and `label`; got {', '.join(arrays)}"
            )
        tensors = {name: _convert_to_tensor(name, array) for name, array in arrays.items()}
        nll = -self.model.log_prob(**tensors).double().numpy()
        return pd.DataFrame({"nll": nll, "nats_per_dim": nll / math.prod(self.model.shape)})


def _convert_to_tensor(name: str, values: Any) -> torch.Tensor:
    """Convert an input to a tensor. Pixels are cast to uint8, since HTTP delivers 64-bit numbers."""
    array = np.array(values)
    if name == "label":
        return torch.from_numpy(array)
    if not np.array_equal(pixels := array.astype(np.uint8), array):
        raise ValueError(f"{name} must contain integers from 0 to 255")
    return torch.from_numpy(pixels)
