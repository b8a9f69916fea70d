"""Learning curves, and NLL against shots or parameters."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from pixelshot.pipeline.report.data import published
from pixelshot.pipeline.report.data.grid import Grid, format_axis_label
from pixelshot.pipeline.training.record import CURVE_FILE

NLL_UNIT = "nats per dimension"


def draw_curves(grid: Grid, path: Path) -> None:
    figure = Figure(figsize=(3 + 2.6 * len(grid.columns), 3.2), dpi=130, layout="constrained")
    axes = figure.subplots(1, len(grid.columns), sharey=True, squeeze=False)[0]
    legend = {}
    for ax, value in zip(axes, grid.columns, strict=True):
        for i, (title, row) in enumerate(grid.rows.items()):
            for directory in grid.get_cell(row[row.shots == row.trained_shots], value).directory:
                curve = pd.read_csv(directory / CURVE_FILE)
                val_points = curve.dropna(subset="val_nll")
                (legend[i, title],) = ax.plot(val_points.step, val_points.val_nll, ".-", color=f"C{i}")
                # The loss before the first validation is much higher, and would dominate the y axis.
                train_points = curve[curve.step >= val_points.step.iloc[0]]
                ax.plot(train_points.step, train_points.loss, color=f"C{i}", alpha=0.35, linewidth=1)
        _style_axes(ax, xlabel="steps", title=format_axis_label(grid.axis, value))
    axes[0].set_ylabel(NLL_UNIT)
    legend_keys = sorted(legend)
    figure.legend(
        [legend[key] for key in legend_keys],
        [title for _, title in legend_keys],
        loc="outside right center",
        frameon=False,
    )
    figure.savefig(path)


def draw_scaling(grid: Grid, path: Path) -> None:
    """Plot test NLL against parameter count and, if the grid's axis is shots, against shot count."""
    has_shots_axis = grid.axis == "shots"
    figure = Figure(figsize=(6.5 + 3.5 * has_shots_axis, 3.4), dpi=130, layout="constrained")
    axes = figure.subplots(1, 1 + has_shots_axis, sharey=True, squeeze=False)[0]
    for i, (title, row) in enumerate(grid.rows.items()):
        means = row.groupby(grid.axis)[["parameters", "test_nll"]].mean()
        axes[0].plot(means.parameters, means.test_nll, "o-", color=f"C{i}", label=title)
        if has_shots_axis:
            axes[1].plot(means.index.astype(int), means.test_nll, "o-", color=f"C{i}")
        if (row.data == "real").all():
            _draw_published(axes[-1], grid.published_cells.get(row.model.iloc[0], {}), f"C{i}")
    _style_axes(axes[0], xlabel="parameters", ylabel=f"test {NLL_UNIT}")
    axes[0].xaxis.set_major_formatter(EngFormatter(sep=""))
    if has_shots_axis:
        axes[1].set_xscale("symlog", base=2, linthresh=1)
        axes[1].xaxis.set_minor_locator(NullLocator())
        _style_axes(axes[1], xlabel="shots", xticks=grid.columns, xticklabels=grid.columns)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path)


def _draw_published(ax: Axes, cells: dict[int, published.PublishedResult], colour: str) -> None:
    ax.plot(list(cells), [result.test for result in cells.values()], "x:", color=colour)


def _style_axes(ax: Axes, **properties: object) -> None:
    ax.set(**properties)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
