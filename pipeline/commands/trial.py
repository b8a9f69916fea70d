"""The trial command: run one trial in this process, for debugging or without Ray, MLflow and DVC."""

from itertools import chain

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.dvc_sync import quarantine_damaged_record
from pixelshot.pipeline.jobs.planner import find_check_failure, plan_jobs
from pixelshot.pipeline.training.progress import TrialProgress
from pixelshot.pipeline.training.record import Record


def run_single_trial(params: Params, name: str) -> Record:
    """Run trial `name`, and store its record for the sweep. Only its experiment's datasets are required."""
    trials = {
        experiment_name: experiment.list_trial_names(experiment_name)
        for experiment_name, experiment in params.sweep.experiments.items()
    }
    if not (
        experiments := [experiment_name for experiment_name in trials if name in trials[experiment_name]]
    ):
        names = sorted(chain(*trials.values()))
        raise PipelineError("\n  ".join([f"unknown trial {name}; choose from:", *names]))
    job = plan_jobs(params, experiments)[name]
    quarantine_damaged_record(job.directory)
    if not job.is_finished:
        if reason := find_check_failure(job):
            raise PipelineError(f"{name} was rejected: {reason}")
        with TrialProgress() as progress:
            progress.start_run(job.trial)
            try:
                job.run(job.gpus != 0, lambda curve: progress.update_run(job.trial, curve[-1]))
            except PipelineError as error:
                raise PipelineError(f"{name} failed: {error}") from error
    return Record.read(job.directory)
