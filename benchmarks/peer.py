"""pytorch-generative's Gated PixelCNN, imported from the clone at the path in `PEER`."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

from torch import nn

from timing import DEVICE


def build_gated_pixelcnn() -> nn.Module | None:
    """Build the model with 12 layers of 24 planes, or return None if `PEER` is unset."""
    if not os.environ.get("PEER"):
        return None
    # Stub the parent packages: they import torchvision, which this model does not need.
    for package in (
        "pytorch_generative",
        "pytorch_generative.models",
        "pytorch_generative.models.autoregressive",
    ):
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(Path(os.environ["PEER"], *package.split(".")))]
    module = importlib.import_module("pytorch_generative.models.autoregressive.gated_pixel_cnn")
    return module.GatedPixelCNN(1, 1, n_gated=11, gated_channels=24, head_channels=32).to(DEVICE)
