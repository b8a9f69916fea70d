"""Renders the report's README.md."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import pandas as pd

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.report.analysis.claims import CLAIMS
from pixelshot.pipeline.report.analysis.counterparts import COUNTERPARTS
from pixelshot.pipeline.report.data import published
from pixelshot.pipeline.report.data.archive import DatasetSummary, FigureInfo
from pixelshot.pipeline.report.data.grid import Grid
from pixelshot.pipeline.report.figures.diagrams import DIAGRAMS
from pixelshot.pipeline.report.render import markdown, tables


class Section(NamedTuple):
    grid: Grid
    datasets: list[DatasetSummary]
    figures: list[FigureInfo]
    missing_trials: list[str]  # Names of the trials that have no record.
    note: str
    has_private_figures: bool


def render_preface(params: Params, sections: list[Section], skip_reasons: dict[str, str]) -> str:
    reported_names = {section.grid.name for section in sections}
    reasons = {name: skip_reasons.get(name, "it has no record.") for name in params.sweep.experiments}
    skip_notices = [
        f"> **{markdown.escape(name)} was not run:** {markdown.escape(reason)}"
        for name, reason in reasons.items()
        if name not in reported_names
    ]
    return "\n\n".join([f"# Results of the `{params.profile}` profile", *skip_notices])


def render_summary(section: Section) -> str:
    """Render an experiment's heading and main tables."""
    grid, names = section.grid, ", ".join(f"`{name}`" for name in section.missing_trials)
    heading = f"## {grid.published_table.title if grid.published_table else markdown.escape(grid.name)}"
    missing_notice = [f"> **Not run:** {names}."] if names else []
    note = [f"**Note:** {markdown.escape(section.note)}"] if section.note else []
    return "\n\n".join([heading, *tables.render_likelihoods(grid, section.datasets), *note, *missing_notice])


def render_page(params: Params, preface: str, sections: list[Section], searches: list[str]) -> str:
    paragraphs = [
        preface,
        "Every trial is a row of [results.csv](results.csv), and [tables.tex](tables.tex) has the tables.",
    ]
    for section in sections:
        paragraphs += [
            render_summary(section),
            *tables.render_cell_details(section.grid),
            *tables.render_differences(section.grid),
        ]
        paragraphs += [*describe_private_figures(params, [section]), *_render_figures(section.figures)]
    paragraphs += [*_render_claims(params, sections), *_render_counterparts(params, sections), *searches]
    return "\n\n".join(paragraphs) + "\n"


def describe_private_figures(params: Params, sections: list[Section]) -> list[str]:
    directory = params.paths.private_figures.relative_to(params.root).as_posix()
    return [
        f"The images of {markdown.escape(section.grid.name)} may not be redistributed, "
        f"so figures that show them are written to `{directory}/`, which git ignores."
        for section in sections
        if section.has_private_figures
    ]


def render_searches(params: Params) -> list[str]:
    paragraphs = []
    for best_path in sorted(params.paths.searches.glob("*.yaml")):
        candidates = pd.read_csv(best_path.with_suffix(".csv"))
        paragraphs += tables.render_search(best_path.stem, best_path.read_text(encoding="utf-8"), candidates)
    return paragraphs


def _render_figures(figures: list[FigureInfo]) -> Iterator[str]:
    def get_heading(figure: FigureInfo) -> str:
        if figure.size:
            return f"Samples at {figure.size}x{figure.size}"
        return "The network" if figure.kind in DIAGRAMS else "Learning curves"

    for title, group in groupby(figures, get_heading):
        yield f"### {title}"
        for figure in group:
            yield from (f"![{figure.caption}](figures/{figure.file})", figure.caption)


def _get_configured_models(params: Params) -> dict[str, set[str]]:
    """Map each experiment that matches a published table to its model names."""
    return {
        name: {size.model for size in experiment.iterate_model_sizes()}
        for name, experiment in params.sweep.experiments.items()
        if published.find_table(name, experiment.task.supports, experiment.task.labels)
    }


def _render_claims(params: Params, sections: list[Section]) -> list[str]:
    """Render the table of claims whose models are all configured in `params`."""
    configured_models, grids = (
        _get_configured_models(params),
        {section.grid.name: section.grid for section in sections},
    )
    rows = []
    for claim in CLAIMS:
        if claim.models <= configured_models.get(claim.experiment, set()):
            verdict, evidence = claim.evaluate(grids.get(claim.experiment))
            rows.append([claim.paper, claim.text, f"**{verdict}**", evidence])
    if not rows:
        return []
    return [
        "## The papers' claims",
        "A claim holds if the whole 95% interval of each of its differences bears it out, and does not "
        "hold if one lies wholly against it. Unless stated, they are in test NLL, and paired by episode. "
        "With one seed, an interval covers the test data alone, and another run could fall outside it.",
        markdown.render_table(["Paper", "Claim", "Verdict", "Evidence"], rows),
    ]


def _render_counterparts(params: Params, sections: list[Section]) -> list[str]:
    configured_models = _get_configured_models(params)
    figures = {section.grid.name: section.figures for section in sections if section.grid.published_table}
    rows = []
    for counterpart in COUNTERPARTS:
        if any(counterpart.models <= configured_models.get(name, set()) for name in counterpart.experiments):
            figure = counterpart.find_figure(figures)
            link = f"[{figure.file}](figures/{figure.file})" if figure else "not drawn"
            rows.append([counterpart.paper, str(counterpart.number), counterpart.subject, link])
    if not rows:
        return []
    return ["## The papers' figures", markdown.render_table(["Paper", "Figure", "Subject", "Ours"], rows)]
