"""The Tune trainable. A worker trains and writes the record; only the driver accesses MLflow."""

import time
import traceback
from dataclasses import dataclass

import torch
from ray import tune

from pixelshot.pipeline.errors import DamagedCheckpointError, DivergedError, PipelineError
from pixelshot.pipeline.execution.storage import SharedStorage
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.training.loop import CurvePoint

REPORT_INTERVAL_SECONDS = 5  # A report blocks on the driver, which serves all trials.


@dataclass(frozen=True)
class JobRequest:
    job: Job
    gpus: float
    dataset_key: str  # The dataset's key in shared storage; empty without a cluster.

    def __repr__(self) -> str:
        return self.job.directory.name


def run_job(config: dict[str, JobRequest], thread_count: int, storage: SharedStorage | None) -> None:
    """Run the job in `config["request"]`, and report its curve or its failure to Tune."""
    request = config["request"]
    job, use_gpu = request.job, request.gpus > 0
    torch.set_num_threads(thread_count)
    last_report_time = time.monotonic()

    def report_progress(curve: list[CurvePoint]) -> None:
        nonlocal last_report_time
        if "val_nll" in curve[-1] or time.monotonic() - last_report_time > REPORT_INTERVAL_SECONDS:
            tune.report({"curve": list(curve)} | job.trial.train.get_scheduler_metrics(curve[-1]))
            last_report_time = time.monotonic()

    try:
        curve = (
            storage.run_job(job, request.dataset_key, use_gpu, report_progress)
            if storage
            else job.run(use_gpu, report_progress)
        )
    except Exception as error:
        # Tune's callbacks are notified of a failure, but not of its cause.
        is_expected = isinstance(error, PipelineError | OSError)
        category = (
            "divergence" if isinstance(error, DivergedError) else "environment" if is_expected else "model"
        )
        failure = str(error) if is_expected else traceback.format_exc()
        is_retryable = isinstance(error, DamagedCheckpointError)
        tune.report({"failure": failure, "failure_category": category, "is_retryable": is_retryable})
        raise  # Tune then terminates this worker, whose state may be corrupt, instead of reusing it.
    tune.report({"curve": curve, "is_final": True})
