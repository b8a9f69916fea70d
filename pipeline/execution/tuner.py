"""Execution of jobs as Ray Tune trials."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import TrialScheduler
from ray.tune.search import Searcher

from pixelshot.pipeline.config.runtime import ExecutionConfig
from pixelshot.pipeline.execution import cluster, worker
from pixelshot.pipeline.execution.local_ray import start_local_ray
from pixelshot.pipeline.execution.monitor import TrialMonitor, TrialResult
from pixelshot.pipeline.execution.storage import SharedStorage, get_dataset_key
from pixelshot.pipeline.jobs.job import Job


class Tuner:
    """Starts Ray or connects to a cluster, verifies that it can run `jobs`, and uploads their datasets."""

    def __init__(
        self, config: ExecutionConfig, storage: SharedStorage | None, jobs: list[Job], exit_stack: ExitStack
    ) -> None:
        self.config, self.storage = config, storage
        if self.config.cluster:
            models = {job.trial.model for job in jobs}
            self.temp_directory = exit_stack.enter_context(
                cluster.connect_cluster(self.config.cluster.address, models)
            )
        else:
            self.temp_directory = exit_stack.enter_context(start_local_ray())
        self.has_gpus = bool(ray.cluster_resources().get("GPU"))
        gpu_requests = {self._get_gpu_request(job) for job in jobs}
        nodes = sorted(
            {
                node
                for gpus in gpu_requests
                for node in cluster.find_eligible_nodes(self.config.cpus_per_trial, gpus)
            }
        )
        if storage is None:
            cluster.require_workers(nodes)
            return
        cluster.require_shared_storage(storage, nodes)
        for job in {job.dataset_directory: job for job in jobs}.values():
            storage.upload_dataset(job)

    def run_jobs(
        self, jobs: Iterable[Job], monitor: TrialMonitor, scheduler: TrialScheduler | None = None
    ) -> None:
        """Run `jobs` until they finish or are interrupted. An iterator is consumed as resources free up."""
        requests = map(self._build_request, jobs)
        if isinstance(jobs, list):
            space, searcher, sample_count = {"request": tune.grid_search([*requests])}, None, 1
        else:
            space, searcher, sample_count = {}, JobSearcher(requests), -1
        cpus = self.config.cpus_per_trial
        trainable = partial(worker.run_job, thread_count=cpus, storage=self.storage)
        tune.Tuner(
            tune.with_resources(
                trainable,
                lambda config: tune.PlacementGroupFactory([{"CPU": cpus, "GPU": config["request"].gpus}]),
            ),
            param_space=space,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=scheduler,
                num_samples=sample_count,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=str(self.temp_directory / "tune"),
                failure_config=tune.FailureConfig(max_failures=self.config.retries),
                callbacks=[MonitorCallback(monitor)],
                verbose=0,
            ),
        ).fit()

    def _build_request(self, job: Job) -> worker.JobRequest:
        dataset_key = get_dataset_key(job) if self.storage else ""
        return worker.JobRequest(job, self._get_gpu_request(job), dataset_key)

    def _get_gpu_request(self, job: Job) -> float:
        """Return the GPUs to request. Without GPUs, a local run falls back to 0, but a cluster does not."""
        if job.gpus is None or not (self.has_gpus or self.config.cluster):
            return float(self.has_gpus)
        return job.gpus


class JobSearcher(Searcher):
    """Supplies Tune with one job at a time from an iterator."""

    def __init__(self, requests: Iterator[worker.JobRequest]) -> None:
        super().__init__()
        self.requests = requests

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as an empty Searcher. Tune pickles it for `Tuner.restore`, which is never used."""
        return Searcher, ()

    def suggest(self, trial_id: str) -> Any:
        request = next(self.requests, None)
        return {"request": request} if request else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: MonitorCallback handles completion."""


@dataclass(eq=False)
class MonitorCallback(tune.Callback):
    """Forwards Tune's events to a TrialMonitor."""

    monitor: TrialMonitor
    trial_results: dict[str, TrialResult] = field(default_factory=dict)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        self.trial_results[trial.trial_id] = TrialResult()
        self.monitor.start_job(_get_job(trial))

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **_: Any
    ) -> None:
        trial_result = self.trial_results[trial.trial_id]
        if "failure" in result:
            trial_result.failure = result["failure"]
            trial_result.failure_category = result["failure_category"]
            if not result["is_retryable"]:
                trial.max_failures = 0
        else:
            trial_result.curve = result["curve"]
            if "is_final" not in result:
                self.monitor.report_progress(_get_job(trial), trial_result.curve)

    def on_trial_recover(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        reason = self.trial_results.pop(trial.trial_id).failure or "the worker process died"
        self.monitor.report_retry(_get_job(trial), reason)

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        self.monitor.end_job(_get_job(trial), self.trial_results.pop(trial.trial_id))

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **_: Any) -> None:
        trial_result = self.trial_results.pop(trial.trial_id, TrialResult())
        trial_result.failure = trial_result.failure or "the worker process died, possibly from lack of memory"
        self.monitor.end_job(_get_job(trial), trial_result)


def _get_job(trial: TuneTrial) -> Job:
    return trial.config["request"].job
