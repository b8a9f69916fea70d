"""Expansion of the experiment grids of params.yaml into jobs."""

import json
import math
from collections.abc import Collection
from functools import cache
from typing import Any

from pixelshot.models.catalog import CATALOG
from pixelshot.models.check_suite import run_checks
from pixelshot.models.factory import build, resolve_recipe
from pixelshot.pipeline.config.experiments import Experiment, Variant
from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.job import Job, hash_training_code
from pixelshot.pipeline.jobs.selection import get_skip_reasons
from pixelshot.pipeline.training.record import Trial
from pixelshot.pipeline.utils import fingerprints


def plan_jobs(params: Params, experiments: Collection[str] = ()) -> dict[str, Job]:
    """Return the jobs of `experiments` (default: all) by name, omitting skipped experiments."""
    experiments = experiments or params.sweep.experiments
    reasons = {name: reason for name, reason in get_skip_reasons(params).items() if name in experiments}
    planners = [Planner(params, name) for name in experiments if name not in reasons]
    jobs = [job for planner in planners for job in planner.plan_grid()]
    for name, reason in reasons.items():
        print(f"Skipping {name}: {reason}", flush=True)
    if not jobs:
        raise PipelineError("no trials to run: every experiment was skipped")
    # Sort by decreasing estimated cost, so that the sweep does not end with one long trial.
    jobs.sort(
        key=lambda job: -job.trial.train.steps * math.prod(job.trial.recipe["shape"]) * (4 + job.trial.shots)
    )
    if len(jobs_by_name := {job.name: job for job in jobs}) < len(jobs):
        duplicate_name = next(job.name for job in jobs if jobs_by_name[job.name] is not job)
        raise PipelineError(f"duplicate trial name {duplicate_name}; rename an experiment or a model alias")
    return jobs_by_name


class Planner:
    """Builds the jobs of one experiment."""

    def __init__(self, params: Params, name: str) -> None:
        self.params, self.name, self.experiment = params, name, params.sweep.experiments[name]
        self.datasets = {
            dataset_name: Dataset.open(params.paths.get_dataset_directory(dataset_name))
            for dataset_name in self.experiment.data
        }
        self.commit = fingerprints.get_source_commit()
        if len({dataset.shape[1:] for dataset in self.datasets.values()}) < len(self.datasets):
            raise PipelineError(
                f"sweep.experiments.{name}.data: the datasets {', '.join(self.datasets)} must have distinct "
                "image sizes; use a separate experiment for each"
            )

    def plan_grid(self) -> list[Job]:
        return [
            self.build_job(self.experiment, *grid_point) for grid_point in self.experiment.iterate_trials()
        ]

    def build_job(self, experiment: Experiment, dataset_name: str, variant: Variant, seed: int) -> Job:
        """Build one job. `experiment` is `self.experiment`, or the result of `Search.apply_choices` on it."""
        trial = Trial(
            experiment=self.name,
            alias=None if variant.alias == variant.model else variant.alias,
            recipe=self._resolve_recipe(dataset_name, variant),
            budget=variant.budget,
            shots=variant.shots[-1],
            fewer_shots=variant.shots[:-1],
            task=experiment.task,
            seed=seed,
            train=experiment.get_training_config(variant.alias),
            dataset=dataset_name,
            data_fingerprint=self.datasets[dataset_name].metadata.fingerprint,
            code_fingerprint=hash_training_code(variant.model),
        )
        params, gpus = self.params, experiment.gpus_per_trial
        return Job(
            name=trial.name,
            trial=trial,
            root=params.root,
            dataset_directory=params.paths.get_dataset_directory(dataset_name),
            directory=params.paths.get_trial_directory(trial.name, trial.key),
            commit=self.commit,
            gpus=params.sweep.gpus_per_trial if gpus is None else gpus,
        )

    def _resolve_recipe(self, dataset_name: str, variant: Variant) -> dict[str, Any]:
        name, task = self.name, self.experiment.task
        dataset, shots = self.datasets[dataset_name], variant.shots[-1]
        if task.labels and not dataset.train.names == dataset.val.names == dataset.test.names:
            raise PipelineError(
                f"sweep.experiments.{name}.task.labels requires the same classes in every split, "
                f"but those of {dataset_name} differ"
            )
        if (
            dataset.metadata.independent
            and len(dataset.test.names) == 1
            and shots
            and task.supports == "group"
        ):
            raise PipelineError(
                f"sweep.experiments.{name}.task.supports is `group`, but the test images of {dataset_name} "
                "are not in groups; use `supports: mirror`"
            )
        classes = len(dataset.train.names) if task.labels else 0
        task_arguments: dict[str, Any] = {
            "shape": dataset.shape,
            "levels": dataset.metadata.levels,
            "classes": classes,
        }
        try:
            return resolve_recipe(
                variant.model, variant.budget, shots=shots, **task_arguments, **variant.architecture
            )
        except ValueError as error:
            raise PipelineError(f"sweep.experiments.{name}.models.{variant.alias}: {error}") from error


def find_check_failure(job: Job) -> str | None:
    """Run `pixelshot check` on the job's custom model, and return the first failure, if any.

    Catalog models are skipped: the test suite runs the same checks on them.
    """
    return None if job.trial.model in CATALOG else _check_recipe(json.dumps(job.trial.recipe))


@cache
def _check_recipe(recipe: str) -> str | None:
    try:
        model = build(**json.loads(recipe))
    except Exception as error:
        return f"the model cannot be built: {error!r}"
    failure = next((result for result in run_checks(model) if result.status == "FAILED"), None)
    if failure is None:
        return None
    return f"the model failed `pixelshot check`: {failure.description}: {failure.detail}"
