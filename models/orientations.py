"""The eight flips and 90-degree rotations of an image, indexed by three bits."""

import torch
from torch import Tensor

FLIP_ROWS, FLIP_COLUMNS, TRANSPOSE = 1, 2, 4
ORIENTATION_COUNT = 8
TRANSFORM_COUNT = 2 * ORIENTATION_COUNT  # A transform label is an orientation, plus 8 for a warped episode.


def orient_images(images: Tensor, orientations: Tensor) -> Tensor:
    """Apply `orientations` [B] to `images` [B,...,H,W]. Either B may be 1, and TRANSPOSE needs H = W."""
    bits = orientations.view(-1, *[1] * (images.dim() - 1))
    images = torch.where(bits & FLIP_ROWS > 0, images.flip(-2), images)
    images = torch.where(bits & FLIP_COLUMNS > 0, images.flip(-1), images)
    is_square = images.shape[-2] == images.shape[-1]
    return torch.where(bits & TRANSPOSE > 0, images.mT, images) if is_square else images


def invert_orientations(orientations: Tensor) -> Tensor:
    """Return the inverse of each of `orientations`. A transpose exchanges the axes of the two flips."""
    is_quarter_turn = (orientations == TRANSPOSE | FLIP_ROWS) | (orientations == TRANSPOSE | FLIP_COLUMNS)
    return torch.where(is_quarter_turn, orientations ^ (FLIP_ROWS | FLIP_COLUMNS), orientations)
