"""Tiling small images into mosaics for figures."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pixelshot.models.base import DensityModel, Episodes

GRID_LINE_SHADE = 0.8  # The grey level between tiles, from 0 to 1.
TILE_DISPLAY_SIZE = 80  # The approximate side length of a tile in a figure, in pixels.
MOSAIC_GAP, UPSCALE_FACTOR = 6, 3


def sample_rows(model: DensityModel, episodes: Episodes, count: int) -> Tensor:
    """Draw `count` samples from `model` for each of `episodes`: uint8 [E,count,C,H,W]."""
    images, support, label = episodes.select(torch.arange(len(episodes.images)).repeat_interleave(count))
    return model.sample(len(images), support, label=label, seed=0).unflatten(0, (-1, count)).cpu()


def convert_to_rgb(images: Tensor | np.ndarray, levels: int) -> np.ndarray:
    """Convert uint8 `images` [...,C,H,W] to RGB in [0, 1], [...,H,W,3]. In a binary image, 1 is black."""
    shades = np.moveaxis(np.asarray(images), -3, -1) / (levels - 1)
    return np.broadcast_to(1 - shades if levels == 2 else shades, (*shades.shape[:-1], 3))


def build_mosaic(tiles: np.ndarray) -> np.ndarray:
    """Arrange RGB `tiles` [rows,columns,H,W,3] in one image, with grid lines between them."""
    tiles = np.pad(tiles, [(0, 0), (0, 0), (0, 1), (0, 1), (0, 0)], constant_values=GRID_LINE_SHADE)
    rows, columns, height, width, _ = tiles.shape
    mosaic = tiles.swapaxes(1, 2).reshape(rows * height, columns * width, 3)
    return np.pad(mosaic, [(1, 0), (1, 0), (0, 0)], constant_values=GRID_LINE_SHADE)


def stack_horizontally(mosaics: list[np.ndarray]) -> Image.Image:
    stacked = np.hstack(
        [np.pad(mosaic, [(0, 0), (0, MOSAIC_GAP), (0, 0)], constant_values=1) for mosaic in mosaics]
    )
    return Image.fromarray(
        (255 * stacked[:, :-MOSAIC_GAP])
        .round()
        .astype(np.uint8)
        .repeat(UPSCALE_FACTOR, 0)
        .repeat(UPSCALE_FACTOR, 1)
    )
