"""Few-shot image density models: distributions over images, conditioned on a support set."""

from pixelshot.models.base import AutoregressiveModel, DensityModel, Episodes
from pixelshot.models.catalog import CATALOG
from pixelshot.models.factory import build
from pixelshot.models.serialization import load, save

__all__ = ["CATALOG", "AutoregressiveModel", "DensityModel", "Episodes", "build", "load", "save"]
