"""Random transforms of training episodes. Parameters are sampled on the host and applied on any device."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pixelshot.models.orientations import FLIP_COLUMNS, FLIP_ROWS, TRANSPOSE

WARP_DEGREE = 4  # Degree of the Legendre polynomials along each axis, on coordinates in [-1, 1].
MAX_ROTATION = np.pi / 6
LOG_SCALE_STD = 0.1  # Standard deviation of the log scale factor of each axis.
EPISODE_COEFFICIENT_STD, IMAGE_COEFFICIENT_STD = 0.04, 0.015


@dataclass(frozen=True)
class Augmentation:
    """A random orientation per episode, a random pooling offset per drawing, and optional warps."""

    warp_probability: float = 0.0
    label_transforms: bool = False  # If true, an episode's label is the index of its transform.


def draw_orientation(is_square: bool, rng: np.random.Generator) -> int:
    """Sample an orientation index that preserves the image shape: transposes require `is_square`."""
    return int(rng.integers(2, size=3) @ (FLIP_ROWS, FLIP_COLUMNS, TRANSPOSE * is_square))


def draw_offsets(count: int, pool: int, rng: np.random.Generator) -> np.ndarray:
    """Sample the origins of `count` pooling grids, in pixels from the default origin: int64 [count,2]."""
    return rng.integers(1, pool + 1, (count, 2)) - pool // 2 if pool > 1 else np.zeros((count, 2), np.int64)


def draw_warps(is_warped: np.ndarray, image_count: int, rng: np.random.Generator) -> np.ndarray:
    """Sample coefficients [B,image_count,2,D,D] for `warp_ink`: the identity where `is_warped` [B] is false.

    A large warp shared by the episode simulates a new class; a small warp per image simulates a new drawing.
    """
    count, term_shape = len(is_warped), (2, WARP_DEGREE + 1, WARP_DEGREE + 1)
    coefficients = rng.normal(0, EPISODE_COEFFICIENT_STD, (count, 1, *term_shape))
    coefficients = coefficients + rng.normal(0, IMAGE_COEFFICIENT_STD, (count, image_count, *term_shape))
    coefficients[~is_warped] = 0
    angle = rng.uniform(-MAX_ROTATION, MAX_ROTATION, count) * is_warped
    x_scale, y_scale = np.exp(rng.normal(0, LOG_SCALE_STD, (2, count)) * is_warped)
    coefficients[..., 0, 1] += (x_scale * [np.cos(angle), np.sin(angle)]).T[:, None]
    coefficients[..., 1, 0] += (y_scale * [-np.sin(angle), np.cos(angle)]).T[:, None]
    return coefficients.astype(np.float32)


def unpack_ink(packed: Tensor) -> Tensor:
    """Unpack bits [N,side,bytes] to uint8 [N,side,side]."""
    byte_values = torch.arange(256, device=packed.device)
    # Lookup table: each int64 holds the 8 unpacked bits of one byte value.
    bits = (byte_values[:, None] >> 7 - byte_values[:8] & 1).byte().view(torch.int64)[:, 0]
    unpacked = bits.index_select(0, packed.flatten().int()).view(torch.uint8)
    return unpacked.view(*packed.shape[:2], -1)[..., : packed.shape[1]]


def warp_ink(ink: Tensor, coefficients: Tensor) -> Tensor:
    """Resample `ink` [N,side,side] at the x and y polynomials defined by `coefficients` [N,2,D,D]."""
    positions = torch.linspace(-1, 1, ink.shape[1], device=ink.device)
    degrees = torch.arange(WARP_DEGREE + 1.0, device=ink.device)
    basis = torch.special.legendre_polynomial_p(positions[:, None], degrees)  # [side,D]
    grid = (basis @ coefficients @ basis.T).movedim(1, -1)
    return (F.grid_sample(ink[:, None].float(), grid, align_corners=True)[:, 0] > 0.5).byte()


def pool_ink(ink: Tensor, offsets: Tensor, pool: int) -> Tensor:
    """Max-pool `ink` [N,side,side] on grids that start at `offsets` [N,2]: [N,1,side/pool,side/pool]."""
    return _pool_rows(_pool_rows(ink, offsets[:, 0], pool).mT, offsets[:, 1], pool).mT[:, None]


def _pool_rows(ink: Tensor, offsets: Tensor, pool: int) -> Tensor:
    """Max-pool `ink` [N,H,W] to [N,H/pool,W]. Selecting entire rows is much faster than gathering pixels."""
    count, height, width = ink.shape
    padded = F.pad(ink, (0, 0, pool, pool))
    starts = torch.arange(count, device=ink.device) * padded.shape[1] + pool + offsets
    rows = starts[:, None] + torch.arange(height // pool * pool, device=ink.device)
    selected = padded.flatten(0, 1).index_select(0, rows.flatten())
    return reduce(torch.bitwise_or, selected.view(count, -1, pool, width).unbind(2))
