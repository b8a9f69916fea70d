"""Tests for extracting ink masks from drawings and scans."""

import numpy as np
import pytest
from drawings import crop_to_ink, draw_letter, draw_shapes, draw_strokes, make_drawing, simulate_scan
from PIL import Image

from pixelshot.pipeline.imaging.ink import find_ink
from pixelshot.pipeline.imaging.strokes import remove_artifacts


def upsample_drawing(seed):
    return 255 - np.asarray(make_drawing(seed).convert("L").resize((420, 420), Image.Resampling.BICUBIC))


def compute_ink_iou(image, coverage):
    detected_ink, ink = remove_artifacts(find_ink(image.convert("RGB"))), coverage > 127
    return (detected_ink & ink).sum() / (detected_ink | ink).sum()


def draw_circled_dash():
    ring = draw_shapes(np.zeros((300, 300), np.uint8), "ellipse", (0, 0, 299, 299), outline=255, width=9)
    return draw_shapes(ring, "line", (100, 150, 200, 150), fill=255, width=3)


def draw_underlined_strokes():
    return draw_shapes(
        draw_strokes((400, 400), (50, 20), 300, 4), "line", (50, 350, 350, 350), fill=255, width=4
    )


@pytest.mark.parametrize(
    "coverage",
    [
        *map(draw_letter, "B8EL="),
        *map(upsample_drawing, range(3)),
        draw_circled_dash(),
        draw_underlined_strokes(),
    ],
    ids=[*"B8EL=012", "circled-dash", "underlined"],
)
def test_find_ink_recovers_tightly_cropped_drawing(coverage):
    assert compute_ink_iou(Image.fromarray(255 - crop_to_ink(coverage)), crop_to_ink(coverage)) > 0.97


@pytest.mark.parametrize("seed", range(3))
def test_find_ink_recovers_tightly_cropped_scan(seed):
    coverage = crop_to_ink(upsample_drawing(seed))
    assert compute_ink_iou(simulate_scan(coverage, (30, 40, 120)), coverage) > 0.85


def test_find_ink_recovers_mixed_stroke_widths():
    coverage = draw_shapes(
        draw_strokes((420, 420), (80, 72), 252, 24), "line", (100, 40, 300, 50), fill=255, width=12
    )
    coverage = draw_shapes(coverage, "line", (100, 380, 250, 380), fill=255, width=3)
    assert compute_ink_iou(simulate_scan(coverage, (0, 0, 0)), coverage) > 0.9
