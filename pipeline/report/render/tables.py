"""Renders an experiment's tables with the published results, as lists of Markdown paragraphs."""

import math
import re
import textwrap
from collections.abc import Iterable

import pandas as pd

from pixelshot.pipeline.report.analysis import verdicts
from pixelshot.pipeline.report.analysis.comparisons import compute_mean_ci95, compute_paired_difference
from pixelshot.pipeline.report.data import published
from pixelshot.pipeline.report.data.archive import DatasetSummary
from pixelshot.pipeline.report.data.grid import AXES, Grid, format_axis_label
from pixelshot.pipeline.report.render import markdown

MAX_DISPLAYED_CANDIDATES = 10
CELL_COLUMNS = "Model At Ours Published Verdict Parameters Steps Batch Minutes Attempts Commit"
ORIGIN_WARNINGS = {
    "demo": "> **Demo data.** These figures exercise the pipeline, and cannot be compared with the paper.",
    "sample": "> **Not the whole official data set.** These figures cannot be compared with the paper.",
}


def render_likelihoods(grid: Grid, datasets: list[DatasetSummary]) -> list[str]:
    models = list(dict.fromkeys([*grid.published_cells, *grid.results.model]))
    columns = sorted({*grid.columns, *(value for cells in grid.published_cells.values() for value in cells)})
    excerpt = grid.published_table.excerpt if grid.published_table and grid.published_cells else None
    if excerpt:
        # The paper's main table omits the models that it evaluates at only one axis value.
        excerpt_only_models = [
            model
            for model in excerpt.models
            if len(grid.published_cells[model]) == 1 and _get_axis_values(grid, model) <= {excerpt.value}
        ]
        tables = [
            _render_nll_table(grid, [model for model in models if model not in excerpt_only_models], columns),
            f"### {excerpt.title}",
            _render_nll_table(grid, excerpt.models, [excerpt.value]),
        ]
    else:
        tables = [_render_nll_table(grid, models, columns)]
    return [
        *(
            ORIGIN_WARNINGS[origin]
            for origin in grid.results.data.unique()
            if grid.published_table and origin in ORIGIN_WARNINGS
        ),
        "Test NLL in nats per dimension, ± its 95% interval, with training NLL in brackets. Lower is better.",
        *tables,
        " ".join(_iterate_notes(grid, datasets)),
    ]


def render_differences(grid: Grid) -> list[str]:
    """Render each exact-likelihood model's difference from the first such model.

    Bounds are excluded, because the difference between a bound and an exact NLL is inconclusive.
    """
    exact_results = grid.results[~grid.results.is_bound]
    if exact_results.entrant.nunique() < 2:
        return []
    baseline = exact_results[exact_results.entrant == exact_results.entrant.iloc[0]]

    def format_cell(seed_rows: pd.DataFrame) -> str:
        baseline_rows = baseline.merge(seed_rows[list(AXES)].drop_duplicates())
        if baseline_rows.empty:
            return ""
        difference = compute_paired_difference(seed_rows, baseline_rows)
        return f"{difference}, {difference.verdict}"

    rows = [
        [title, *(format_cell(grid.get_cell(row, value)) for value in grid.columns)]
        for title, row in grid.rows.items()
        if row.entrant.iloc[0] in set(exact_results.entrant) - set(baseline.entrant)
    ]
    return [
        f"### Against {published.get_title(baseline.model.iloc[0], baseline.entrant.iloc[0])}",
        "Differences in test NLL, paired by episode. The interval covers the test data, and the seeds "
        "only where both sides have several.",
        markdown.render_table(
            ["Model", *(format_axis_label(grid.axis, value) for value in grid.columns)], rows
        ),
    ]


def render_cell_details(grid: Grid) -> list[str]:
    """Render one row per cell, with the published NLL, the verdict and the training cost."""
    rows = pd.DataFrame(
        {"Model": title, "At": format_axis_label(grid.axis, value)}
        | _format_comparison(grid, seed_rows, value)
        | _format_cost(seed_rows)
        for title, row in grid.rows.items()
        for value, seed_rows in row.groupby(grid.axis)
    ).fillna("")
    hardware = markdown.escape("; ".join(grid.results.hardware.unique()))
    has_multiple_targets = bool(grid.results.targets_per_episode.max() > 1)
    notes = [
        *(
            [verdicts.describe_verdicts(grid.published_table)]
            if grid.published_table and "Verdict" in rows
            else []
        ),
        f"Trained by {' and '.join(grid.results.optimizer.unique())} on {hardware}.",
        *["A batch of E x N is E episodes, each of whose N images is a target in turn."]
        * has_multiple_targets,
        "Minutes are for one seed; on one thread, they are the processor's and not the clock's.",
        "Attempts counts the trials of a cell and seed that have seen the test set, whatever their settings.",
    ]
    displayed = rows[[column for column in CELL_COLUMNS.split() if column in rows]]
    return [
        "### Cell by cell",
        markdown.render_table(list(displayed), displayed.itertuples(index=False)),
        " ".join(notes),
    ]


def _format_comparison(grid: Grid, seed_rows: pd.DataFrame, value: int) -> dict[str, str]:
    bound_prefix = "≤ " * bool(seed_rows.is_bound.any())
    cells = {"Ours": f"{bound_prefix}{seed_rows.test_nll.mean():.4f}{_format_interval(seed_rows)}"}
    published_result = grid.published_cells.get(seed_rows.model.iloc[0], {}).get(value)
    if published_result is None or grid.published_table is None:
        return cells
    return cells | {
        "Published": f"{published_result.test:.{grid.published_table.digits}f}",
        "Verdict": verdicts.get_verdict(seed_rows, published_result, grid.published_table),
    }


def _format_cost(seed_rows: pd.DataFrame) -> dict[str, str]:
    first_row = seed_rows.iloc[0]
    if first_row.shots != first_row.trained_shots:
        return {"Steps": f"as at {format_axis_label('shots', first_row.trained_shots)}"}
    # With one thread, CPU time approximates the wall time on an idle machine.
    is_serial = (seed_rows.thread_count == 1) & seed_rows.cpu_seconds.notna()
    seconds = seed_rows.cpu_seconds.where(is_serial, seed_rows.train_seconds)
    return {
        "Parameters": f"{first_row.parameters:,}",
        "Steps": f"{first_row.steps:,}",
        "Batch": f"{first_row.batch_size} x {first_row.targets_per_episode}".removesuffix(" x 1"),
        "Minutes": f"{seconds.mean() / 60:.1f}",
        "Attempts": str(seed_rows.attempts.max()),
        "Commit": ", ".join(re.sub(r"(?<=^\w{7})\w{5}", "", commit) for commit in seed_rows.commit.unique()),
    }


def render_search(name: str, best_yaml: str, candidates: pd.DataFrame) -> list[str]:
    displayed = candidates.drop(columns="trial").head(MAX_DISPLAYED_CANDIDATES).fillna("")
    rows = [[markdown.escape(str(cell)) for cell in row] for row in displayed.itertuples(index=False)]
    return [
        f"## Search: {markdown.escape(name)}",
        textwrap.indent(best_yaml.rstrip(), "    "),
        markdown.render_table([markdown.escape(column) for column in displayed.columns], rows),
        f"The best {len(displayed)} of {len(candidates)} trials, by validation NLL. "
        "None has seen the test set.",
    ]


def _render_nll_table(grid: Grid, models: Iterable[str], columns: list[int]) -> str:
    rows = []
    for model in models:
        model_rows = {title: row for title, row in grid.rows.items() if row.model.iloc[0] == model}
        for title, row in model_rows.items():
            markers = " †" if row.paper_size.eq(False).any() else ""
            markers += " ‡" if row.augmented.any() else ""
            source = ", ".join(
                ["ours", *(f"{origin} data" for origin in row.data.unique() if origin != "real")]
            )
            rows.append(
                [
                    f"**{title}**{markers}",
                    source,
                    *(_format_measured_nll(grid.get_cell(row, value)) for value in columns),
                ]
            )
        if any(published_cells := [_format_published_nll(grid, model, value) for value in columns]):
            rows.append(["" if model_rows else published.get_title(model), "published", *published_cells])
    return markdown.render_table(
        ["Model", "Source", *(format_axis_label(grid.axis, value) for value in columns)], rows
    )


def _get_axis_values(grid: Grid, model: str) -> set[int]:
    return set(grid.results[grid.results.model == model][grid.axis])


def _format_measured_nll(seed_rows: pd.DataFrame) -> str:
    if seed_rows.empty:
        return ""
    text = f"**{seed_rows.test_nll.mean():.4f}**{_format_interval(seed_rows)}"
    text += f" ({seed_rows.train_nll.mean():.4f})"
    if len(seed_rows) > 1:
        text += f", sd {seed_rows.test_nll.std():.4f}"
    return f"≤ {text}, ELBO {seed_rows.test_elbo_nll.mean():.4f}" if seed_rows.is_bound.any() else text


def _format_interval(seed_rows: pd.DataFrame) -> str:
    return "" if math.isnan(ci95 := compute_mean_ci95(seed_rows)) else f" ± {ci95:.4f}"


def _format_published_nll(grid: Grid, model: str, value: int) -> str:
    result = grid.published_cells.get(model, {}).get(value)
    if result is None or grid.published_table is None:
        return ""
    digits = grid.published_table.digits
    return f"{result.test:.{digits}f}" + (f" ({result.train:.{digits}f})" if result.train else "")


def _iterate_notes(grid: Grid, datasets: list[DatasetSummary]) -> Iterable[str]:
    results = grid.results
    for dataset in datasets:
        yield f"Data: {markdown.escape(dataset.description)}."
        if dataset.damaged:
            yield f"Damaged files left out: {dataset.damaged:,}."
    if datasets:
        yield "Intervals are over images." if datasets[0].independent else "Intervals are over groups."
    if results.seed.nunique() > 1:
        yield f"A figure with sd, a standard deviation, is the mean of up to {results.seed.nunique()} seeds."
    if grid.published_table and grid.published_cells:
        yield grid.published_table.source
    if results.paper_size.eq(False).any():
        yield "† Not the paper's size of model."
    if results.augmented.any():
        yield "‡ Trained with augmentation."
    for model in results.model[results.shots != results.trained_shots].unique():
        yield f"A row of {published.get_title(model)} is one set of weights, at every number of shots."
    if results.is_bound.any():
        count_text = " or ".join(map(str, results.importance_samples.dropna().unique()))
        yield f"≤ marks an upper bound from {count_text} importance samples; the ELBO is the bound from one."
