"""Sample sheets: titled panels side by side, each a mosaic of images."""

import math
from itertools import zip_longest
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from pixelshot.models.base import DensityModel, Episodes
from pixelshot.pipeline.imaging.mosaics import TILE_DISPLAY_SIZE, sample_rows

DPI = 160
MAX_PANELS_PER_ROW = 4

Panels = dict[str, np.ndarray]  # Title -> RGB mosaic of shape [H,W,3].


def generate_samples(models: dict[str, DensityModel], episodes: Episodes, count: int) -> dict[str, Tensor]:
    """Draw `count` samples per episode from each model, with identical support sets and noise."""
    return {
        title: sample_rows(model, truncate_support(episodes, model), count) for title, model in models.items()
    }


def truncate_support(episodes: Episodes, model: DensityModel) -> Episodes:
    """Keep as many support images as `model` accepts. Support sets are nested across shot counts."""
    shots = model.shot_counts[-1]
    return episodes._replace(
        support=episodes.support[:, :shots] if shots and episodes.support is not None else None
    )


def draw_sheet(panels: Panels, path: Path, image_size: int, reference_panels: Panels | None = None) -> None:
    """Write `panels` to `path` at one scale, wrapped into rows that each start with `reference_panels`."""
    titled_mosaics = list(panels.items())
    panels_per_row = math.ceil(len(titled_mosaics) / math.ceil(len(titled_mosaics) / MAX_PANELS_PER_ROW))
    panel_rows = [
        [*(reference_panels or {}).items(), *titled_mosaics[i : i + panels_per_row]]
        for i in range(0, len(titled_mosaics), panels_per_row)
    ]
    scale = max(1, round(TILE_DISPLAY_SIZE / image_size))  # An integer, so that pixels are sharp and uniform.
    inches_per_pixel, gap, title_height = scale / DPI, 0.2, 0.35
    slot_widths = [
        [max(mosaic.shape[1] * inches_per_pixel, 0.075 * len(title)) + gap for title, mosaic in panel_row]
        for panel_row in panel_rows
    ]
    column_widths = [max(column) for column in zip_longest(*slot_widths, fillvalue=0)]
    row_height = max(len(mosaic) for mosaic in panels.values()) * inches_per_pixel + title_height
    width, height = sum(column_widths) + gap, row_height * len(panel_rows) + gap

    figure = Figure(figsize=(width, height), dpi=DPI)
    for row, panel_row in enumerate(panel_rows):
        for column, (title, mosaic) in enumerate(panel_row):
            panel_height, panel_width = (side * inches_per_pixel for side in mosaic.shape[:2])
            left, top = gap + sum(column_widths[:column]), height - row * row_height - title_height
            ax = figure.add_axes(
                (left / width, (top - panel_height) / height, panel_width / width, panel_height / height)
            )
            ax.imshow(mosaic, interpolation="nearest")
            ax.set_title(title, fontsize=9, loc="left")
            ax.set_axis_off()
    figure.savefig(path)
