"""A profile's MLflow runs: one parent run per sweep or search, and one child run per trial."""

import logging
import re
import sqlite3
import time
import uuid
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Param, Run, RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_GIT_COMMIT, MLFLOW_PARENT_RUN_ID
from sqlalchemy.exc import SQLAlchemyError

from pixelshot.pipeline.config.paths import ProjectPaths
from pixelshot.pipeline.config.provenance import find_dataset_metadata, may_upload_samples
from pixelshot.pipeline.config.runtime import TrackingConfig
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.tracking import database
from pixelshot.pipeline.tracking.entries import PUBLISHED, SWEEP, RunEntry
from pixelshot.pipeline.tracking.metrics import (
    STEPS_DONE,
    Curve,
    build_curve_metrics,
    build_final_metrics,
    log_artifacts,
)
from pixelshot.pipeline.training.record import Trial
from pixelshot.pipeline.utils.files import write_atomically

TRAINING_LOCK = "training"  # Held by any process that may have active runs.

logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert MLflow, database and I/O errors to PipelineError."""
    try:
        yield
    except (MlflowException, OSError, SQLAlchemyError, sqlite3.Error) as error:
        cause = str(error).strip().partition("\n")[0]
        raise PipelineError(
            "MLflow failed; check the disk, or sweep.tracking_uri. Records are kept, and the next run logs "
            f"them. Cause: {cause}"
        ) from error


class LoggedRun(NamedTuple):
    """What MLflow stores for a finished trial."""

    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]


class Tracker:
    """Writes runs to MLflow. Every method is idempotent, and repeating it after a crash repairs the run."""

    @_translate_errors()
    def __init__(self, paths: ProjectPaths, config: TrackingConfig) -> None:
        self.paths, self.config = paths, config
        self.is_local = config.tracking_uri is None
        self.uri = config.tracking_uri or database.get_database_uri(paths.runs)
        self.lock = FileLock(paths.runs / "mlflow.lock")  # Prevents concurrent creation of the same run.
        with self.lock:
            self.client = MlflowClient(self.uri)
            self.experiment_id, self.origin = self._open_experiment(), self._get_origin_id()
        self.parent_run_ids: dict[str, str] = {}
        self.active_runs: dict[str, tuple[str, float]] = {}  # Trial key -> (run ID, last logged step).

    def search_runs(self, filter_string: str = "tags.trial != ''") -> Iterator[Run]:
        token = None
        while True:
            with _translate_errors():
                page = self.client.search_runs([self.experiment_id], filter_string, page_token=token)
            yield from page
            if not (token := page.token):
                return

    def query_finished_runs(self) -> dict[str, LoggedRun]:
        """Return the runs of finished trials, keyed by record digest."""
        return {
            run.data.tags["record"]: LoggedRun(run.data.params, run.data.metrics, run.data.tags)
            for run in self.search_runs("tags.record != ''")
        }

    @_translate_errors()
    def start_run(self, entry: RunEntry) -> None:
        with self.lock:
            run = self._get_or_create_run(entry)
            for run_id in (run.info.run_id, self._get_parent_run_id(entry.parent_run_name)):
                self.client.update_run(run_id, status="RUNNING")
        self.active_runs[entry.trial.key] = run.info.run_id, run.data.metrics.get(STEPS_DONE, 0)

    @_translate_errors()
    def log_curve(self, trial: Trial, curve: Curve) -> None:
        if trial.key in self.active_runs:
            run_id, last_step = self.active_runs[trial.key]
            self.client.log_batch(run_id, build_curve_metrics(trial, curve, after_step=last_step))
            self.active_runs[trial.key] = run_id, max(last_step, curve[-1]["step"])

    @_translate_errors()
    def mark_failed(self, trial: Trial, reason: str) -> None:
        if trial.key in self.active_runs:
            self._close_run(self.active_runs.pop(trial.key)[0], "FAILED", reason)

    @_translate_errors()
    def close_stale_runs(self) -> None:
        """Mark this project's RUNNING runs as KILLED. No other process may hold the training lock."""
        for run in list(self.search_runs("attributes.status = 'RUNNING'")):
            if self._is_project_run(run) and {"sweep", "trial"} & run.data.tags.keys():
                self._close_run(run.info.run_id, "KILLED", "interrupted")

    @_translate_errors()
    def sync_runs(self, entries: Collection[RunEntry]) -> None:
        """Create or update the run of each ended trial to match its entry."""
        with self.lock:
            filters = [f"tags.record = '{entry.digest}'" for entry in entries] if len(entries) == 1 else []
            logged = {run.data.tags.get("record"): run for run in self.search_runs(*filters)}
            for entry in {entry.digest: entry for entry in entries}.values():
                if entry.digest not in logged or not self._is_current(logged[entry.digest], entry):
                    self._finalize_run(entry)
                else:
                    self._update_data_origin(logged[entry.digest], entry)

    @_translate_errors()
    def finalize_parent_run(
        self, parent_run_name: str, entries: Iterable[RunEntry], *, has_failures: bool, is_complete: bool
    ) -> None:
        """Close the parent run, and append a hash to the name of each child run that is superseded."""
        parent_run_id = self._get_parent_run_id(parent_run_name)
        current_trials = {entry.name: (entry.key or entry.trial.key, entry.digest) for entry in entries}
        child_filter = f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{parent_run_id}' and tags.trial != ''"
        for run in list(self.search_runs(child_filter)):
            name = re.sub(r" \([0-9a-f]{6}\)$", "", str(run.info.run_name))
            key, digest = run.data.tags["trial"], run.data.tags.get("record", "")
            expected_name = (
                name if current_trials.get(name) == (key, digest) else f"{name} ({(digest or key)[:6]})"
            )
            if name in current_trials and run.info.run_name != expected_name:
                self.client.update_run(run.info.run_id, name=expected_name)
        status = "FINISHED" if is_complete else "FAILED" if has_failures else "KILLED"
        self._close_run(parent_run_id, status, "interrupted" if status == "KILLED" else status.lower())

    @_translate_errors()
    def sync_published(self, published: Collection[RunEntry]) -> None:
        """Synchronize the published runs with `published`, and delete those that are no longer in it."""
        self.sync_runs(published)
        digests = {entry.digest for entry in published}
        for run in list(self.search_runs(f"tags.sweep = '{PUBLISHED}' and tags.record != ''")):
            if run.data.tags["record"] not in digests:
                self.client.delete_run(run.info.run_id)

    def _is_current(self, run: Run, entry: RunEntry) -> bool:
        """Return whether `run` has the correct parent: the sweep, if its record is also published."""
        if not self._is_project_run(run) or (
            entry.parent_run_name == PUBLISHED and run.data.tags.get("sweep") == SWEEP
        ):
            return True
        return run.data.tags.get(MLFLOW_PARENT_RUN_ID) == self._get_parent_run_id(entry.parent_run_name)

    def _update_data_origin(self, run: Run, entry: RunEntry) -> None:
        """Update the `data` tag. A dataset's origin can change with no change to its pixels or records."""
        metadata = find_dataset_metadata(self.paths, entry.trial)
        if (
            metadata
            and "data" in entry.tags
            and self._is_project_run(run)
            and run.data.tags.get("data") != metadata.origin
        ):
            self.client.set_tag(run.info.run_id, "data", metadata.origin)

    def _finalize_run(self, entry: RunEntry) -> None:
        run = self._get_or_create_run(entry)
        run_id = run.info.run_id
        self.client.log_batch(run_id, build_final_metrics(entry, logged=run.data.metrics))
        if entry.directory:
            with_samples = self.is_local or may_upload_samples(self.paths, self.config, entry.trial)
            log_artifacts(self.client, run_id, entry.directory, with_samples=with_samples)
        self._update_data_origin(self.client.get_run(run_id), entry)
        self._close_run(run_id, entry.status, entry.outcome)
        # These tags mark the run as complete, so they are logged last.
        self.client.log_batch(
            run_id, tags=_build_tags(self._get_hierarchy_tags(entry) | {"record": entry.digest})
        )
        self.active_runs.pop(entry.trial.key, None)

    def _get_or_create_run(self, entry: RunEntry) -> Run:
        """Return the run of `entry`, creating it if necessary. A failed or interrupted run is reused."""

        def is_match(run: Run) -> bool:
            if "record" in run.data.tags:
                return run.data.tags["record"] == entry.digest
            return self._is_project_run(run) and run.data.tags.get("sweep", SWEEP) == entry.parent_run_name

        key = entry.key or entry.trial.key
        if matching_runs := [run for run in self.search_runs(f"tags.trial = '{key}'") if is_match(run)]:
            run = max(matching_runs, key=lambda run: "record" in run.data.tags)
        else:
            start_time_ms = int(1000 * (time.time() - entry.seconds))
            run = self.client.create_run(
                self.experiment_id,
                start_time_ms,
                self._get_hierarchy_tags(entry) | {"trial": key},
                entry.name,
            )
        settings = [
            Param(name, str(value)) for name, value in entry.settings.items() if name not in run.data.params
        ]
        tags = entry.tags | {MLFLOW_GIT_COMMIT: entry.tags["commit"], "outcome": "running"}
        self.client.log_batch(run.info.run_id, params=settings, tags=_build_tags(tags))
        return run

    def _get_hierarchy_tags(self, entry: RunEntry) -> dict[str, str]:
        return {
            "sweep": entry.parent_run_name,
            "origin": self.origin,
            MLFLOW_PARENT_RUN_ID: self._get_parent_run_id(entry.parent_run_name),
        }

    def _get_parent_run_id(self, parent_run_name: str) -> str:
        with self.lock:
            if parent_run_name not in self.parent_run_ids:
                parent_runs = self.search_runs(f"tags.parent_of = '{parent_run_name}'")
                run = next(filter(self._is_project_run, parent_runs), None)
                if run is None:
                    tags = {"parent_of": parent_run_name, "sweep": parent_run_name, "origin": self.origin}
                    run = self.client.create_run(
                        self.experiment_id, run_name=f"{self.paths.profile} {parent_run_name}", tags=tags
                    )
                    self.client.set_terminated(run.info.run_id)
                self.parent_run_ids[parent_run_name] = run.info.run_id
        return self.parent_run_ids[parent_run_name]

    def _close_run(self, run_id: str, status: str, outcome: str) -> None:
        self.client.set_tag(run_id, "outcome", outcome[-1000:])
        self.client.set_terminated(run_id, status)

    def _is_project_run(self, run: Run) -> bool:
        return self.is_local or run.data.tags.get("origin") == self.origin

    def _get_origin_id(self) -> str:
        """Return the ID that distinguishes this project's runs from others on a shared server."""
        if not (file := self.paths.runs / "mlflow.origin").exists():
            with write_atomically(file) as temp_path:
                temp_path.write_text(uuid.uuid4().hex)
        return file.read_text()

    def _open_experiment(self) -> str:
        name = f"pixelshot/{self.paths.profile}"
        experiment = self.client.get_experiment_by_name(name)
        if experiment is None:
            artifacts = database.get_artifacts_uri(self.paths.runs) if self.is_local else None
            return self.client.create_experiment(
                name, artifacts, {"mlflow.experimentKind": "custom_model_development"}
            )
        if experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(experiment.experiment_id)
        if self.is_local:
            database.relocate_artifacts(self.paths.runs, experiment.artifact_location)
        return experiment.experiment_id


def _build_tags(tags: dict[str, Any]) -> list[RunTag]:
    return [RunTag(name, str(value)) for name, value in tags.items()]
