"""Selects an experiment's figures and writes them to a directory."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pixelshot.models.serialization import load
from pixelshot.pipeline.config.params import Params, Report
from pixelshot.pipeline.datasets.episodes import EpisodeSampler
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.imaging.mosaics import build_mosaic, convert_to_rgb
from pixelshot.pipeline.jobs.selection import is_prepared
from pixelshot.pipeline.report.data import published
from pixelshot.pipeline.report.data.archive import FigureInfo
from pixelshot.pipeline.report.data.grid import Grid, format_axis_label
from pixelshot.pipeline.report.figures import charts
from pixelshot.pipeline.report.figures.attention import draw_attention
from pixelshot.pipeline.report.figures.sheets import draw_sheet, generate_samples, truncate_support
from pixelshot.pipeline.report.render import markdown
from pixelshot.pipeline.training.record import CURVE_FILE, SNAPSHOTS_FILE, WEIGHTS_FILE, Record

SHEET_SHOTS = 4  # The shot count of the paper's figures. The nearest available shot count is used.
MAX_ATTENTION_EPISODES = 3


def draw_charts(grid: Grid, directory: Path) -> Iterator[FigureInfo]:
    charts.draw_curves(grid, path := directory / f"{grid.name}-curves.png")
    caption = "Validation NLL, and faintly the training loss. Validation images may be harder."
    yield FigureInfo(kind="curves", file=path.name, caption=caption)
    if grid.axis != "image_size" and len(grid.columns) > 1:
        charts.draw_scaling(grid, path := directory / f"{grid.name}-scaling.png")
        caption = "Test NLL. For real data, dotted lines are the published figures."
        yield FigureInfo(kind="scaling", file=path.name, caption=caption)


def draw_sample_figures(
    params: Params, grid: Grid, datasets: dict[str, Dataset], directory: Path
) -> list[FigureInfo]:
    """Draw the sample, attention and snapshot figures whose weights and dataset are available."""
    if grid.name in params.report.without_images:
        return []
    figures: list[FigureInfo] = []
    shown_on = params.report.shown_on.get(grid.name, [])
    substitute_datasets = [
        Dataset.open(params.paths.get_dataset_directory(name))
        for name in shown_on
        if is_prepared(params, name)
    ]
    for size, results in grid.results.groupby("image_size"):
        rows = _select_sample_rows(results)
        trial = Record.read(rows.directory.iloc[0]).trial
        training_datasets = [datasets[key] for key in rows.data_key if key in datasets]
        image_format = tuple(trial.recipe["shape"]), trial.recipe["levels"]
        matching_datasets = [
            dataset
            for dataset in (substitute_datasets if shown_on else training_datasets)
            if (dataset.shape, dataset.metadata.levels) == image_format
        ]
        if matching_datasets and all((path / WEIGHTS_FILE).exists() for path in rows.directory):
            sampler = EpisodeSampler(matching_datasets[0], "test", int(rows.shots.max()), trial.task)
            provenance = {"size": int(size), "digests": list(rows.digest), "shown_on": shown_on}
            new_figures = _draw_from_weights(grid.name, rows, sampler, params.report, directory)
            figures += [figure.model_copy(update=provenance) for figure in new_figures]
    return figures


def _select_sample_rows(results: pd.DataFrame) -> pd.DataFrame:
    """Select one row per model alias: its first seed and smallest budget, nearest to SHEET_SHOTS."""
    return results.loc[(results.shots - SHEET_SHOTS).abs().groupby(results.entrant, sort=False).idxmin()]


def _draw_from_weights(
    experiment: str, rows: pd.DataFrame, sampler: EpisodeSampler, settings: Report, directory: Path
) -> Iterator[FigureInfo]:
    has_mixed_shots = rows.shots.nunique() > 1
    rows_by_title = {
        published.get_title(row.model, row.entrant)
        + has_mixed_shots * f", {format_axis_label('shots', row.shots)}": row
        for row in rows.itertuples()
    }
    path_prefix = directory / f"{experiment}-{rows.image_size.iloc[0]}"
    yield from _draw_samples(rows_by_title, sampler, settings, path_prefix)
    if not settings.hides_images(experiment):  # Snapshots are conditioned on the experiment's dataset.
        yield from _draw_snapshots(rows_by_title, sampler.metadata.levels, path_prefix)


def _draw_samples(
    rows_by_title: dict[str, Any], sampler: EpisodeSampler, settings: Report, path_prefix: Path
) -> Iterator[FigureInfo]:
    models = {title: load(row.directory / WEIGHTS_FILE) for title, row in rows_by_title.items()}
    episodes = sampler.get_episodes(sampler.select_preview_targets(settings.concepts))
    reference_images = {} if episodes.support is None else {"Supports": episodes.support}
    if episodes.support is None or sampler.task.supports == "mirror":
        reference_images["Real"] = episodes.images[:, None]
    reference_panels, panels = (
        {
            title: build_mosaic(convert_to_rgb(tiles, sampler.metadata.levels))
            for title, tiles in images.items()
        }
        for images in (reference_images, generate_samples(models, episodes, settings.samples))
    )
    draw_sheet(
        panels, path := Path(f"{path_prefix}-samples.png"), episodes.images.shape[-1], reference_panels
    )
    dataset_description = markdown.escape(sampler.metadata.description)
    caption = f"Each row is a test episode, and no sample was selected. Images: {dataset_description}."
    yield FigureInfo(
        kind="samples", file=path.name, caption=caption, models=[row.model for row in rows_by_title.values()]
    )

    attention_episodes = sampler.get_episodes(
        sampler.select_preview_targets(min(MAX_ATTENTION_EPISODES, settings.concepts))
    )
    stills_path, animation_path = Path(f"{path_prefix}-attention.png"), Path(f"{path_prefix}-attention.gif")
    for title, model in models.items():
        if draw_attention(model, truncate_support(attention_episodes, model), stills_path, animation_path):
            caption = f"Where {title} looks in its supports, as it draws the image beside them."
            yield FigureInfo(
                kind="attention", file=stills_path.name, caption=caption, models=[rows_by_title[title].model]
            )
            caption = "The same, from the first pixel to the last."
            yield FigureInfo(kind="animation", file=animation_path.name, caption=caption)
            return


def _draw_snapshots(rows_by_title: dict[str, Any], levels: int, path_prefix: Path) -> Iterator[FigureInfo]:
    snapshot_rows = {
        title: row for title, row in rows_by_title.items() if (row.directory / SNAPSHOTS_FILE).exists()
    }
    panels, steps = {}, set()
    for title, row in snapshot_rows.items():
        snapshots = np.load(row.directory / SNAPSHOTS_FILE)
        panels[title] = build_mosaic(convert_to_rgb(snapshots, levels))
        steps.add(", ".join(f"{step:,}" for step in pd.read_csv(row.directory / CURVE_FILE).dropna().step))
    if panels:
        draw_sheet(panels, path := Path(f"{path_prefix}-training.png"), snapshots.shape[-1])
        caption = f"Samples from the same noise, from top to bottom at steps {' and '.join(sorted(steps))}."
        yield FigureInfo(
            kind="training",
            file=path.name,
            caption=caption,
            models=[row.model for row in snapshot_rows.values()],
        )
