"""Selects the records of a report, and loads their MLflow runs and datasets."""

import sys
from pathlib import Path

import pandas as pd

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.config.provenance import find_dataset_metadata
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.planner import Planner
from pixelshot.pipeline.jobs.selection import is_prepared
from pixelshot.pipeline.report.data.archive import ARCHIVED_FILES
from pixelshot.pipeline.report.data.membership import GridMembership
from pixelshot.pipeline.report.data.results import build_results, collect_attempts
from pixelshot.pipeline.tracking.entries import PUBLISHED, read_entries, read_entry
from pixelshot.pipeline.tracking.tracker import Tracker
from pixelshot.pipeline.training.record import (
    CURVE_FILE,
    RECORD_FILE,
    REQUIRED_FILES,
    Record,
    Trial,
    find_corruption,
    find_record,
)

Records = dict[Path, Record]


def load_sweep_records(params: Params, membership: GridMembership) -> Records:
    """Return the last sweep's records that are still in the grid."""
    records = {}
    for directory in sorted(params.paths.trials.glob("[!.]*/")):
        if file_error := find_corruption(directory):
            raise PipelineError(f"{file_error}. Run `pixelshot sweep` to repair it")
        if (record := Record.read(directory)).trial in membership:
            records[directory] = _update_origin(params, record)
        else:
            print(f"Omitting {directory.name}: the trial is not in params.yaml", file=sys.stderr)
    if not records:
        hint = ", or pass --archived to use the archived records" if params.paths.archive.exists() else ""
        raise PipelineError(
            f"{params.paths.trials} contains no finished trials; run `pixelshot sweep` first{hint}"
        )
    return records


def load_latest_records(params: Params, membership: GridMembership) -> Records:
    """Return, for each trial of the grid, the first valid record among its candidates."""
    job_directories = {
        job.name: job.directory
        for name, experiment in params.sweep.experiments.items()
        if all(is_prepared(params, dataset_name) for dataset_name in experiment.data)
        for job in Planner(params, name).plan_grid()
    }
    records: Records = {}
    for name in sorted(membership.trial_names):
        candidates = _list_candidates(params, membership, name, job_directories.get(name))
        for directory, record in _select_record(params, name, candidates).items():
            dataset_name = record.trial.dataset
            if is_prepared(params, dataset_name) and not find_dataset_metadata(params.paths, record.trial):
                print(
                    f"Omitting {name}: it was scored on other data than the prepared {dataset_name}. "
                    "It stays archived",
                    file=sys.stderr,
                )
            else:
                records[directory] = record
    if not records:
        raise PipelineError(
            f"{params.paths.archive} contains no record that matches params.yaml and the prepared data, "
            "and no trial has finished"
        )
    first_trials: dict[tuple[str, str], Trial] = {}
    for trial in (record.trial for record in records.values()):
        first_trial = first_trials.setdefault((trial.experiment, trial.dataset), trial)
        if first_trial.data_fingerprint != trial.data_fingerprint:
            raise PipelineError(
                f"{trial.name} and {first_trial.name} were scored on different data (fingerprints "
                f"{trial.data_fingerprint} and {first_trial.data_fingerprint}), so they "
                f"cannot share a table. Run all trials of {trial.experiment}, or delete its records "
                f"from {params.paths.archive}"
            )
    return records


def _list_candidates(
    params: Params, membership: GridMembership, name: str, job_directory: Path | None
) -> dict[Path, Record | None]:
    """Return the candidate records of trial `name` by directory; None marks a corrupt record.json.

    In order of preference: the current code's record, the archived record, and the newest record of any
    other code version.
    """
    record_paths = sorted(
        params.paths.store.glob(f"{name}-*/{RECORD_FILE}"), key=lambda path: -path.stat().st_mtime
    )
    stored_records = {path.parent: find_record(path.parent) for path in record_paths}
    candidates = {path: record for path, record in stored_records.items() if path == job_directory}
    archive_directory = params.paths.archive / name
    if archived_record := find_record(archive_directory):
        for path, record in stored_records.items():  # The store's copy also has weights and snapshots.
            if record and record.digest == archived_record.digest:
                candidates[path] = archived_record
    if any((archive_directory / file_name).exists() for file_name in (RECORD_FILE, CURVE_FILE)):
        candidates[archive_directory] = archived_record
    for path, record in stored_records.items():
        if record and record.trial.name == name and find_dataset_metadata(params.paths, record.trial):
            candidates.setdefault(path, record)
    return {
        path: record for path, record in candidates.items() if record is None or record.trial in membership
    }


def _select_record(params: Params, name: str, candidates: dict[Path, Record | None]) -> Records:
    file_errors = []
    for directory, record in candidates.items():
        file_error = find_corruption(
            directory, ARCHIVED_FILES if directory.parent == params.paths.archive else REQUIRED_FILES
        )
        if file_error:
            file_errors.append(file_error)
        elif record:
            for file_error in file_errors:
                print(f"warning: {file_error}. Using {directory} instead", file=sys.stderr)
            return {directory: _update_origin(params, record)}
    if file_errors:
        raise PipelineError(f"{file_errors[0]}. Restore it, or run `pixelshot trial {name}`")
    return {}


def _update_origin(params: Params, record: Record) -> Record:
    metadata = find_dataset_metadata(params.paths, record.trial)
    return record.model_copy(update={"data": metadata.origin}) if metadata else record


def query_results(
    params: Params, records: Records, previous_attempts: dict[str, list[str]]
) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Return the rows of results.csv with columns that identify each record, and attempts by trial name."""
    tracker = Tracker(params.paths, params.tracking)
    tracker.sync_runs([*read_entries(params.paths.trials), *read_entries(params.paths.store)])
    tracker.sync_runs(
        [
            read_entry(directory, PUBLISHED)
            for directory in records
            if directory.parent == params.paths.archive
        ]
    )
    runs = tracker.query_finished_runs()
    logged_attempts = collect_attempts(
        runs, {record.digest: record.trial.name for record in records.values()}
    )
    attempts = {
        name: sorted({*digests, *previous_attempts.get(name, [])})
        for name, digests in logged_attempts.items()
    }
    attempt_counts = {record.digest: len(attempts[record.trial.name]) for record in records.values()}
    record_columns = pd.DataFrame(
        [
            (record.key, directory, trial.name, record.digest, trial.dataset, trial.data_fingerprint)
            for directory, record in records.items()
            for trial in [record.trial]
        ],
        columns=["trial", "directory", "name", "digest", "dataset", "data_key"],
    )
    results = build_results(runs, records.values(), attempt_counts).merge(record_columns, on="trial")
    # A run's `data` tag can be stale if another project logged it, or if its dataset is not prepared.
    return results.assign(data=[records[directory].data for directory in results.directory]), attempts


def open_datasets(params: Params, records: Records, required: bool) -> dict[str, Dataset]:
    """Return the prepared datasets that `records` were trained on, keyed by fingerprint.

    A missing or modified dataset is an error if `required`, and is skipped otherwise.
    """
    datasets = {}
    trials = [record.trial for record in records.values()]
    for name, fingerprint in {(trial.dataset, trial.data_fingerprint) for trial in trials}:
        if required or is_prepared(params, name):
            dataset = Dataset.open(params.paths.get_dataset_directory(name))
            if dataset.metadata.fingerprint == fingerprint:
                datasets[fingerprint] = dataset
            elif required:
                raise PipelineError(
                    f"dataset {name} has changed since training: its fingerprint is "
                    f"{dataset.metadata.fingerprint}, expected {fingerprint}. Run `pixelshot sweep` first"
                )
    return datasets
