"""`pixelshot report`: write a profile's tables and figures."""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.jobs.selection import get_skip_reasons
from pixelshot.pipeline.report.data import sources
from pixelshot.pipeline.report.data.archive import (
    MANIFEST_FILE,
    DatasetSummary,
    Manifest,
    archive_record,
    read_archive,
)
from pixelshot.pipeline.report.data.grid import Grid
from pixelshot.pipeline.report.data.membership import GridMembership
from pixelshot.pipeline.report.figures import figure_files
from pixelshot.pipeline.report.figures.builder import draw_charts, draw_sample_figures
from pixelshot.pipeline.report.figures.diagrams import draw_diagrams
from pixelshot.pipeline.report.render import html, latex, page
from pixelshot.pipeline.report.render.dvc import write_dvc_outputs
from pixelshot.pipeline.training.record import Record
from pixelshot.pipeline.utils.files import copy_file
from pixelshot.pipeline.utils.locks import acquire_lock

DOCUMENTS = ("README.md", "report.html", "tables.tex", "results.csv", MANIFEST_FILE)
PUBLIC_FIGURES, PRIVATE_FIGURES = "figures", "private-figures"


def write_report(params: Params, from_archive: bool = False) -> str:
    """Build the report in a staging directory, then update reports/<profile>/.

    Args:
        params: The profile's configuration.
        from_archive: Use the archived records and any trial finished since, instead of the last
            sweep's outputs. No prepared dataset is required.

    Returns:
        The preface and main tables, as Markdown.

    Raises:
        PipelineError: If there are no records, a record is corrupt, or the datasets do not match.
    """
    # Sampling runs many small operations, which thread oversubscription slows down on a busy machine.
    torch.set_num_threads(params.sweep.cpus_per_trial)
    with (
        acquire_lock(params.paths.get_lock_path("report"), "writing the report"),
        TemporaryDirectory(dir=params.paths.runs, prefix=".report-") as staging_directory,
    ):
        staged_paths = {
            name: Path(staging_directory, name) for name in (*DOCUMENTS, PUBLIC_FIGURES, PRIVATE_FIGURES)
        }
        membership = GridMembership(params)
        load_records = sources.load_latest_records if from_archive else sources.load_sweep_records
        records = load_records(params, membership)
        all_records = _merge_with_archive(params, records, membership)
        previous_manifest = Manifest.read(params)
        results, attempts = sources.query_results(
            params, records, previous_manifest.attempts if from_archive else {}
        )
        datasets = sources.open_datasets(params, records, required=not from_archive)

        dataset_summaries = previous_manifest.data | {
            key: DatasetSummary.from_metadata(dataset.metadata) for key, dataset in datasets.items()
        }
        data_keys = [*results.data_key, *(record.trial.data_fingerprint for record in all_records)]
        manifest = Manifest(
            data={key: dataset_summaries[key] for key in data_keys if key in dataset_summaries},
            attempts=previous_manifest.attempts
            | {
                name: sorted({*digests, *previous_manifest.attempts.get(name, [])})
                for name, digests in attempts.items()
            },
            pictures=figure_files.find_valid_figures(params, previous_manifest, all_records),
            searches=page.render_searches(params)
            or (previous_manifest.searches if params.sweep.searches else []),
        )
        for name in (PUBLIC_FIGURES, PRIVATE_FIGURES):
            staged_paths[name].mkdir()
        sections = [
            _draw_section(params, grid, datasets, manifest, staged_paths)
            for grid in _iterate_grids(params, results)
        ]

        preface = page.render_preface(params, sections, {} if from_archive else get_skip_reasons(params))
        summaries = [page.render_summary(section) for section in sections]
        page_text = page.render_page(
            params, preface, sections, manifest.searches if from_archive else page.render_searches(params)
        )
        staged_paths["README.md"].write_text(page_text, encoding="utf-8")
        table = results.drop(columns=["directory", "name", "digest", "dataset", "data_key", "thread_count"])
        table.to_csv(staged_paths["results.csv"], index=False, float_format="%.6g")
        staged_paths["tables.tex"].write_text(latex.render_latex(summaries), encoding="utf-8")
        staged_paths["report.html"].write_text(html.render_html(page_text, staged_paths), encoding="utf-8")
        staged_paths[MANIFEST_FILE].write_text(manifest.model_dump_json(indent=1) + "\n", encoding="utf-8")
        if not from_archive:
            write_dvc_outputs(results, params.paths.outputs)

        for directory, record in records.items():
            archive_record(params, directory, record)
        figure_files.update_figures(
            params, previous_manifest, manifest, staged_paths[PUBLIC_FIGURES], staged_paths[PRIVATE_FIGURES]
        )
        for name in DOCUMENTS:
            copy_file(staged_paths[name], params.paths.reports / name)
    return "\n\n".join([preface, *summaries, *page.describe_private_figures(params, sections)])


def _merge_with_archive(params: Params, records: sources.Records, membership: GridMembership) -> list[Record]:
    """Return the records that the archive will contain after `records` are added."""
    reported_records = {record.trial.name: record for record in records.values()}
    archived_records = [
        record for record in read_archive(params).values() if record.trial.name not in reported_records
    ]
    for trial in (record.trial for record in archived_records if record.trial not in membership):
        print(
            f"Omitting {trial.name}: the trial is not in params.yaml. Its record stays archived",
            file=sys.stderr,
        )
    return [*reported_records.values(), *archived_records]


def _draw_section(
    params: Params,
    grid: Grid,
    datasets: dict[str, Dataset],
    manifest: Manifest,
    staged_paths: dict[str, Path],
) -> page.Section:
    """Draw the experiment's figures into `staged_paths`, and add the public ones to `manifest`."""
    public_directory = staged_paths[PUBLIC_FIGURES]
    is_public = figure_files.may_publish_images(params, grid.name, grid.results.dataset.unique())
    new_figures = draw_sample_figures(
        params, grid, datasets, public_directory if is_public else staged_paths[PRIVATE_FIGURES]
    )
    new_file_names = {figure.file for figure in new_figures}
    retained_figures = [
        figure for figure in manifest.pictures.get(grid.name, []) if figure.file not in new_file_names
    ]
    figure_files.stage_figures(params, retained_figures, public_directory)
    sample_figures = sorted(
        [*(new_figures if is_public else []), *retained_figures], key=lambda figure: figure.size or 0
    )
    charts = [*draw_charts(grid, public_directory), *draw_diagrams(grid, public_directory)]
    manifest.pictures[grid.name] = sample_figures
    manifest.charts += [chart.file for chart in charts]
    return page.Section(
        grid,
        datasets=[manifest.data[key] for key in grid.results.data_key.unique() if key in manifest.data],
        figures=[
            *(figure for figure in sample_figures if set(figure.digests) <= set(grid.results.digest)),
            *charts,
        ],
        missing_trials=_list_missing_trials(params, grid),
        note=params.report.notes.get(grid.name, ""),
        has_private_figures=not is_public and grid.name not in params.report.without_images,
    )


def _iterate_grids(params: Params, results: pd.DataFrame) -> Iterator[Grid]:
    """Yield each experiment's grid. A model's aliases keep params.yaml's order; the first is the baseline."""
    for name, experiment in params.sweep.experiments.items():
        alias_indices = {alias: index for index, alias in enumerate(experiment.models)}
        if len(rows := results[results.experiment == name]):
            yield Grid(
                name, rows.iloc[np.lexsort([rows.entrant.map(alias_indices), rows.model.factorize()[0]])]
            )


def _list_missing_trials(params: Params, grid: Grid) -> list[str]:
    """Return the names of the experiment's trials that have no record."""
    experiment, finished_names = params.sweep.experiments[grid.name], set(grid.results.name)
    return [name for name in experiment.list_trial_names(grid.name) if name not in finished_names]
