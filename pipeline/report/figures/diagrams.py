"""Architecture diagrams that correspond to the papers' three diagrams."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pixelshot.pipeline.report.data.archive import FigureInfo
from pixelshot.pipeline.report.data.grid import Grid

DATA, LEARNED, FIXED = "#f1f3f5", "#d3e5fa", "#fdecc8"
LEGEND_TEXT = "Blue boxes have weights, and yellow ones have none."


class Diagram(NamedTuple):
    experiment: str
    model: str
    caption: str
    boxes: dict[str, tuple[float, float, str, str]]  # Name -> (column, row from the top, colour, text).
    arrows: str  # Comma-separated paths of box names, such as "a b c, b d".


DIAGRAMS = {
    "attention-mechanism": Diagram(
        "omniglot",
        "attention",
        "How Attention PixelCNN reads its supports, once for each pixel.",
        {
            "supports": (0, 0, DATA, "Supports, with\nposition and index"),
            "patches": (1, 0, LEARNED, "Two convolutions:\n10x10 patches"),
            "keys": (2, 0.8, DATA, "Keys"),
            "values": (3, 0, DATA, "Values"),
            "pixels": (0, 2.6, DATA, "Earlier pixels\nof the target"),
            "first": (1, 2.6, LEARNED, "First half\nof the layers"),
            "query": (1.5, 1.6, DATA, "Query"),
            "weights": (2.8, 1.6, LEARNED, "Softmax of\nv · tanh(query + key)"),
            "read": (4, 0.8, FIXED, "Weighted sum"),
            "second": (4, 2.6, LEARNED, "Second half: it\nbiases each gate"),
            "next": (5, 2.6, DATA, "The next pixel's\ndistribution"),
        },
        "supports patches keys weights read second next, patches values read, pixels first query weights, "
        "first second",
    ),
    "dense-layer": Diagram(
        "mnist",
        "dense",
        "One layer of DensePixelCNN.",
        {
            "above": (0, 0, DATA, "Vertical\nfeatures so far"),
            "vertical": (1, 0.7, LEARNED, "2x3 convolution,\nand the label's bias"),
            "gate": (3, 0.7, FIXED, "Split in two:\ntanh · sigmoid"),
            "join": (4, 0, FIXED, "Concatenate"),
            "link": (2, 1.4, LEARNED, "1x1 convolution,\nand the label's bias"),
            "left": (0, 3.1, DATA, "Horizontal\nfeatures so far"),
            "horizontal": (1, 2.4, LEARNED, "1x2 convolution"),
            "sum": (2, 2.4, FIXED, "Add"),
            "gate2": (3, 2.4, FIXED, "Split in two:\ntanh · sigmoid"),
            "join2": (4, 3.1, FIXED, "Concatenate"),
        },
        "above vertical gate join, above join, vertical link sum, "
        "left horizontal sum gate2 join2, left join2",
    ),
    "dense-blocks": Diagram(
        "mnist",
        "dense",
        "DensePixelCNN with three blocks, each of which stands for both stacks.",
        {
            "image": (1, 0, DATA, "Shifted image"),
            **{f"block{i}": (i, 1.2, LEARNED, f"Dense block {i + 1}:\nthree layers") for i in range(3)},
            "skips": (1, 2.4, LEARNED, "1x1 convolution of every\nhorizontal output"),
            "next": (2.4, 2.4, DATA, "Each pixel's\ndistribution"),
        },
        "image block0 block1 block2 skips next, image block1 skips, image block2, block0 skips",
    ),
}


def draw_diagrams(grid: Grid, directory: Path) -> Iterator[FigureInfo]:
    for kind, diagram in DIAGRAMS.items():
        if (
            grid.published_table
            and grid.name == diagram.experiment
            and diagram.model in set(grid.results.model)
        ):
            _draw_diagram(diagram, path := directory / f"{kind}.png")
            yield FigureInfo(
                kind=kind, file=path.name, caption=f"{diagram.caption} {LEGEND_TEXT}", models=[diagram.model]
            )


def _draw_diagram(diagram: Diagram, path: Path) -> None:
    column_count, row_count = np.max([box[:2] for box in diagram.boxes.values()], axis=0) + 1
    figure = Figure(figsize=(1.7 * column_count + 0.2, 0.75 * row_count), dpi=130)
    ax = figure.add_axes((0, 0, 1, 1), xlim=(-0.55, column_count - 0.45), ylim=(row_count - 0.5, -0.5))
    ax.set_axis_off()
    boxes = {}
    for name, (x, y, colour, text) in diagram.boxes.items():
        box_style = {"boxstyle": "round,pad=0.5", "facecolor": colour, "edgecolor": "0.55"}
        boxes[name] = ax.text(x, y, text, ha="center", va="center", size=9, bbox=box_style)
    for route in diagram.arrows.split(","):
        for start, end in pairwise(boxes[name] for name in route.split()):
            end_patches = {"patchA": start.get_bbox_patch(), "patchB": end.get_bbox_patch()}
            arrow_style = {"arrowstyle": "-|>", "color": "0.3"} | end_patches
            ax.annotate("", end.get_position(), start.get_position(), arrowprops=arrow_style)
    figure.savefig(path)
