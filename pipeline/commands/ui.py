"""The ui command: serve the MLflow UI on loopback."""

import json
import os
import socket
import sys

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.report.data.archive import read_archive
from pixelshot.pipeline.search.outcomes import read_outcomes
from pixelshot.pipeline.tracking.entries import PUBLISHED, read_entries, read_entry
from pixelshot.pipeline.tracking.tracker import TRAINING_LOCK, Tracker
from pixelshot.pipeline.utils.locks import is_locked

NAME_COLUMN = "attributes.`Run Name`"
METRICS = ("test_nll", "test_ci95", "val_nll", "train_nll", "parameters", "episodes_per_second")
COLUMNS = [*(f"metrics.`{name}`" for name in METRICS), "tags.`sweep`"]
# The default view shows no metrics, and collapses child runs. Sorting flattens the table.
TABLE_VIEW = {
    "searchFilter": "tags.trial != ''",
    "orderByKey": "tags.`mlflow.runName`",
    "orderByAsc": True,
    "selectedColumns": COLUMNS,
    "columnOrder": [NAME_COLUMN, *COLUMNS],
    "columnWidths": {NAME_COLUMN: 460},
}


def serve_ui(params: Params, port: int) -> None:
    if not params.sweep.tracking_uri:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise PipelineError(
                f"port {port} cannot be used; choose another with --port ({error.strerror})"
            ) from error
    trackers = [_sync_profile(params, profile) for profile in _list_profiles(params)]
    run_counts = [sum(1 for _ in tracker.search_runs()) for tracker in trackers]
    # If this profile has no runs, as in a new clone, open the profile with the most.
    tracker = trackers[0 if run_counts[0] else run_counts.index(max(run_counts))]

    server_url = params.sweep.tracking_uri or f"http://127.0.0.1:{port}"
    table_route = (
        f"experiments/{tracker.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey=trials"
    )
    print(f"Open {server_url.rstrip('/')}/#/{table_route}", flush=True)
    if not params.sweep.tracking_uri:
        options = ["--backend-store-uri", tracker.uri, "--host", "127.0.0.1", "--port", str(port)]
        options += ["--workers", "1", "--uvicorn-opts", "--no-access-log"]
        os.chdir(params.paths.runs)  # The server creates directories in its working directory.
        os.execv(sys.executable, [sys.executable, "-m", "mlflow", "ui", *options])


def _list_profiles(params: Params) -> list[str]:
    """Return the profiles to synchronize, the current one first. A shared server gets only that one."""
    patterns = ("reports/*/records", "outputs/*/trials", "runs/*/.locks", "runs/*/searches")
    found_profiles = {
        directory.parent.name for pattern in patterns for directory in params.root.glob(pattern)
    }
    return [params.profile, *([] if params.sweep.tracking_uri else sorted(found_profiles - {params.profile}))]


def _sync_profile(params: Params, profile: str) -> Tracker:
    params = params.model_copy(update={"profile": profile})
    tracker = Tracker(params.paths, params.tracking)
    if not is_locked(params.paths.get_lock_path(TRAINING_LOCK)):
        tracker.close_stale_runs()
    tracker.sync_runs([*read_entries(params.paths.trials), *read_entries(params.paths.store)])
    tracker.sync_runs([outcome.entry for outcome in read_outcomes(params.paths.store)])
    if tracker.is_local:
        tracker.sync_published([read_entry(directory, PUBLISHED) for directory in read_archive(params)])
    tracker.client.set_experiment_tag(
        tracker.experiment_id, "mlflow.sharedViewState.trials", json.dumps(TABLE_VIEW)
    )
    return tracker
