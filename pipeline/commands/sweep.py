"""The sweep command: run every trial that has no record, and export all records to DVC."""

from contextlib import nullcontext, suppress

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.execution.monitor import TrialResult, build_job_entry
from pixelshot.pipeline.execution.runner import build_incomplete_error, open_runner
from pixelshot.pipeline.jobs import dvc_sync
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.jobs.planner import find_check_failure, plan_jobs
from pixelshot.pipeline.tracking.entries import SWEEP, RunEntry, read_entries, read_entry


def run_sweep(params: Params) -> None:
    jobs = plan_jobs(params)
    with open_runner(params.paths, params.sweep, params.tracking) as runner:

        def collect_record(job: Job) -> bool:
            """Download the job's record from shared storage, if any, and return whether it has one."""
            if runner.storage and not job.is_finished:
                runner.storage.collect_record(job)
            return job.is_finished

        def finalize_job(job: Job, result: TrialResult) -> RunEntry | None:
            return read_entry(job.directory) if collect_record(job) else None

        dvc_sync.import_outputs(params.paths)
        for job in jobs.values():
            dvc_sync.quarantine_damaged_record(job.directory)
        pending = [job for job in jobs.values() if not collect_record(job)]
        print(f"Trials: {len(jobs) - len(pending)} already finished, {len(pending)} to train", flush=True)
        failures = {job.name: f"rejected: {reason}" for job in pending if (reason := find_check_failure(job))}
        if valid_jobs := [job for job in pending if job.name not in failures]:
            runner.start_ray(valid_jobs)
            failures |= runner.run_jobs(SWEEP, valid_jobs, finalize_job)

        # Only a record proves success.
        unfinished = [name for name, job in jobs.items() if not job.is_finished]
        # An MLflow error must not mask the failures of trials.
        with suppress(PipelineError) if unfinished else nullcontext():
            runner.tracker.sync_runs(read_entries(params.paths.store))
            entries = [
                read_entry(job.directory) if job.is_finished else build_job_entry(SWEEP, job)
                for job in jobs.values()
            ]
            runner.tracker.finalize_parent_run(
                SWEEP, entries, has_failures=bool(failures), is_complete=not unfinished
            )
        if unfinished:
            raise build_incomplete_error(unfinished, len(jobs), failures)
        dvc_sync.export_trials(params.paths, jobs.values())
