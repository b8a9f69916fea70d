"""Contact sheets and per-pixel NLL maps, upscaled for viewing."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image
from torch import Tensor

from pixelshot.pipeline.imaging.mosaics import (
    GRID_LINE_SHADE,
    TILE_DISPLAY_SIZE,
    build_mosaic,
    convert_to_rgb,
)

MIN_COLUMNS = 8
MAP_SIZE = 260  # The approximate length of a map's longer side, in pixels.
RED = np.array([0.9, 0.0, 0.0])
# Red saturates this many nats above a uniform distribution's NLL. A fixed scale keeps maps comparable.
SATURATION_NATS = 4.0


def render_contact_sheet(blocks: Sequence[np.ndarray]) -> Image.Image:
    """Stack `blocks` vertically, each as a grid of its RGB tiles [N,H,W,3]."""
    blocks = [block for block in blocks if len(block)]
    max_tile_count = max(map(len, blocks))
    column_count = min(max_tile_count, max(MIN_COLUMNS, math.isqrt(max_tile_count)))
    padding = [(0, blocks[0].shape[1] // 4), (0, 0), (0, 0)]
    grids = []
    for block in blocks:
        tiles = np.concatenate(
            [block, np.full((-len(block) % column_count, *block.shape[1:]), GRID_LINE_SHADE)]
        )
        grid = build_mosaic(tiles.reshape(-1, column_count, *block.shape[1:]))
        grids.append(np.pad(grid, padding, constant_values=1))
    figure = np.concatenate(grids)
    return _upscale_figure(figure[: len(figure) - padding[0][1]], TILE_DISPLAY_SIZE / blocks[0].shape[1])


def render_nll_map(pixels: Tensor, nll_map: Tensor, levels: int) -> Image.Image:
    """Overlay `nll_map` [H,W], in nats, in red on a faded copy of `pixels` [C,H,W]."""
    faded = 0.6 + 0.4 * convert_to_rgb(pixels, levels).mean(-1, keepdims=True)
    max_nll = len(pixels) * math.log(levels) + SATURATION_NATS
    opacity = (nll_map.cpu().numpy() / max_nll).clip(0, 1)[..., None]
    return _upscale_figure((1 - opacity) * faded + opacity * RED, MAP_SIZE / max(nll_map.shape))


def _upscale_figure(figure: np.ndarray, scale: float) -> Image.Image:
    repeats = max(1, round(scale))  # An integer factor keeps pixels sharp and equal in size.
    return Image.fromarray((255 * figure).round().astype(np.uint8).repeat(repeats, 0).repeat(repeats, 1))
