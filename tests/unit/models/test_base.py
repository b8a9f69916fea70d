"""Argument validation in `DensityModel`."""

import pytest
import torch

from pixelshot.models import build

IMAGES = torch.zeros(3, 1, 26, 26, dtype=torch.uint8)
SUPPORT = torch.zeros(4, 1, 26, 26, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("images", "support", "label", "message"),
    [
        (IMAGES.float(), SUPPORT, None, "images must be uint8"),
        (IMAGES + 255, SUPPORT, None, "images must have values from 0 to 1, not 255"),
        (IMAGES, SUPPORT + 255, None, "support must have values from 0 to 1, not 255"),
        (IMAGES[..., :20], SUPPORT, None, r"ending in \[1, 26, 26\]"),
        (IMAGES[0], SUPPORT, None, "4 dimensions"),
        (IMAGES, None, None, "takes 4 support images, not 0"),
        (IMAGES, SUPPORT[:2], None, "takes 4 support images, not 2"),
        (IMAGES, SUPPORT.expand(2, -1, -1, -1, -1), None, "support must have batch size 1 or 3, not 2"),
        (IMAGES, SUPPORT, 1, "label must be None"),
    ],
)
def test_log_prob_rejects_invalid_input(images, support, label, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build("conditional", layers=2).log_prob(images, support, label=label)
