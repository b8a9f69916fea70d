"""Forwarding of trial events to MLflow and to the progress display."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.tracking.entries import RunEntry
from pixelshot.pipeline.tracking.tracker import Tracker
from pixelshot.pipeline.training.loop import CurvePoint
from pixelshot.pipeline.training.progress import TrialProgress

TRACKING_BACKOFF_SECONDS = 60  # The logging pause after an MLflow failure, which blocks every trial.


@dataclass
class TrialResult:
    curve: list[CurvePoint] = field(default_factory=list)
    failure: str | None = None
    # An "environment" failure, such as a full disk, does not depend on the trial's settings.
    failure_category: Literal["divergence", "model", "environment"] = "model"


# Stores a job's result and returns its entry, or returns None if the job must run again.
JobFinalizer = Callable[[Job, TrialResult], RunEntry | None]


def build_job_entry(parent_run_name: str, job: Job) -> RunEntry:
    return RunEntry(parent_run_name, job.name, job.trial, tags={"commit": job.commit})


@dataclass
class TrialMonitor:
    parent_run_name: str
    finalize_job: JobFinalizer
    tracker: Tracker
    progress: TrialProgress
    failures: dict[str, str] = field(default_factory=dict)
    tracking_resume_time: float = 0

    def start_job(self, job: Job) -> None:
        self.progress.start_run(job)
        self._call_tracker(self.tracker.start_run, build_job_entry(self.parent_run_name, job))

    def report_progress(self, job: Job, curve: list[CurvePoint]) -> None:
        self.progress.update_run(job, curve[-1])
        self._call_tracker(self.tracker.log_curve, job.trial, curve)

    def report_retry(self, job: Job, reason: str) -> None:
        self.progress.finish_run(job, f"{reason}; retrying")

    def end_job(self, job: Job, result: TrialResult) -> None:
        try:
            entry = self.finalize_job(job, result)
        except OSError as error:
            entry, result.failure = None, str(error)
        if entry is None:
            reason = f"failed: {result.failure or 'the record was damaged in transfer'}"
            self.failures[job.name] = reason
            self.progress.finish_run(job, reason)
            self._call_tracker(self.tracker.mark_failed, job.trial, reason)
        else:
            detail = f": {result.failure}" if result.failure else f" in {entry.seconds:.0f} s"
            self.progress.finish_run(job, entry.outcome + detail)
            self._call_tracker(self.tracker.sync_runs, [entry])

    def _call_tracker(self, method: Callable[..., None], *arguments: object) -> None:
        """Call a Tracker method, and only warn if it fails: MLflow can be synchronized from records later."""
        if time.monotonic() < self.tracking_resume_time:
            return
        try:
            method(*arguments)
        except PipelineError as error:
            self.progress.console.print(f"warning: {error}", markup=False, highlight=False, soft_wrap=True)
            self.tracking_resume_time = time.monotonic() + TRACKING_BACKOFF_SECONDS
