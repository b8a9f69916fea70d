"""The shared runtime of the sweep and search stages: the training lock, MLflow and a lazily started Ray."""

import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil

from pixelshot.pipeline.config.paths import ProjectPaths
from pixelshot.pipeline.config.runtime import ExecutionConfig, TrackingConfig
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.execution.environment import allow_cluster
from pixelshot.pipeline.execution.monitor import JobFinalizer, TrialMonitor
from pixelshot.pipeline.execution.storage import SharedStorage
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.tracking.tracker import TRAINING_LOCK, Tracker
from pixelshot.pipeline.training.progress import TrialProgress
from pixelshot.pipeline.utils.locks import acquire_lock

if TYPE_CHECKING:
    from pixelshot.pipeline.execution.tuner import Tuner


class Runner:
    def __init__(self, root: Path, config: ExecutionConfig, tracker: Tracker, exit_stack: ExitStack) -> None:
        self.config, self.tracker, self.exit_stack = config, tracker, exit_stack
        self.tuner: Tuner | None = None
        self.storage = None
        if (cluster := config.cluster) and cluster.storage:
            allow_cluster(cluster.address)
            self.storage = SharedStorage.from_location(cluster.storage, root)
            try:
                self.storage.check_writable()
            except (OSError, ValueError) as error:
                raise PipelineError(
                    f"sweep.cluster.storage: {cluster.storage} is not writable: {error}"
                ) from error

    def start_ray(self, jobs: list[Job]) -> None:
        """Start or connect to Ray, once. `jobs` must cover every model, dataset and GPU request to be run."""
        from pixelshot.pipeline.execution.tuner import Tuner  # Ray must be imported after `allow_cluster`.

        if self.tuner is None:
            self.tuner = Tuner(self.config, self.storage, jobs, self.exit_stack)

    def run_jobs(
        self, parent_run_name: str, jobs: Iterable[Job], finalize_job: JobFinalizer, scheduler: Any = None
    ) -> dict[str, str]:
        """Run `jobs`, and return failure reasons by job name. Failures and Ctrl-C raise no exception."""
        assert self.tuner is not None
        # SIGTERM raises SystemExit.
        with TrialProgress() as progress, suppress(KeyboardInterrupt, SystemExit):
            monitor = TrialMonitor(parent_run_name, finalize_job, self.tracker, progress)
            self.tuner.run_jobs(jobs, monitor, scheduler)
        return monitor.failures


@contextmanager
def open_runner(paths: ProjectPaths, config: ExecutionConfig, tracking: TrackingConfig) -> Iterator[Runner]:
    """Yield a Runner while holding the profile's training lock. Stale MLflow runs are closed on exit."""
    with (
        acquire_lock(paths.get_lock_path(TRAINING_LOCK), f"training the {paths.profile} profile"),
        ExitStack() as exit_stack,
    ):
        if "DVC_STAGE" in os.environ:
            threading.Thread(target=_terminate_on_dvc_exit, daemon=True).start()
        runner = Runner(paths.root, config, Tracker(paths, tracking), exit_stack)
        runner.tracker.close_stale_runs()
        try:
            yield runner
        except (KeyboardInterrupt, SystemExit):
            raise PipelineError("interrupted. Finished trials and checkpoints are kept") from None
        finally:
            with suppress(PipelineError):  # Do not mask the original error. The next run retries this.
                runner.tracker.close_stale_runs()


def build_incomplete_error(
    unfinished: Iterable[str], trial_count: int, failures: dict[str, str]
) -> PipelineError:
    lines = [f"  {name}: {failures.get(name, 'interrupted')}" for name in unfinished]
    heading = f"{len(lines)} of {trial_count} trials did not finish:"
    return PipelineError("\n".join([heading, *lines, "Finished trials and checkpoints are kept."]))


def _terminate_on_dvc_exit() -> None:
    """Send SIGTERM to this process when DVC exits. An orphaned stage would keep holding the lock."""
    stage_process = psutil.Process()
    with suppress(psutil.Error):  # Skip intermediate shells and wrappers, which inherit DVC_STAGE.
        while (parent := stage_process.parent()) and parent.environ().get("DVC_STAGE") == os.environ[
            "DVC_STAGE"
        ]:
            stage_process = parent
    with suppress(psutil.NoSuchProcess):
        dvc_pid = stage_process.ppid()
        while stage_process.ppid() == dvc_pid:
            time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
