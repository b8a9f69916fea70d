"""The state of a running search: converts proposals into jobs, and reuses stored outcomes."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.config.search import Choices
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.execution.monitor import TrialResult
from pixelshot.pipeline.execution.storage import SharedStorage
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.jobs.planner import Planner, find_check_failure
from pixelshot.pipeline.search.outcomes import OUTCOME_FILE, Outcome
from pixelshot.pipeline.search.proposals import Proposal, generate_proposals
from pixelshot.pipeline.tracking.entries import RunEntry
from pixelshot.pipeline.training.record import CHECKPOINT_FILE
from pixelshot.pipeline.utils import fingerprints


class SearchState:
    def __init__(self, params: Params, name: str, storage: SharedStorage | None) -> None:
        self.name, self.search, self.storage = name, params.sweep.searches[name], storage
        self.planner = Planner(params, self.search.experiment)
        self.search_directory = params.paths.store / "searches" / name
        # `outcomes`, `pending_jobs` and `proposals` are keyed by trial key.
        self.outcomes: dict[str, Outcome] = {}
        self.pending_jobs: dict[str, Job] = {}
        self.proposals: dict[str, list[Proposal]] = defaultdict(list)
        self.is_exhausted = False
        self.scheduler: Any = None
        try:
            self.base_jobs = [self._build_job(choices) for choices in self.search.iterate_base_choices()]
        except PipelineError as error:
            raise PipelineError(
                f"sweep.searches.{name}.space: the first values are invalid: {error}"
            ) from error
        # The base jobs' keys cover the data, the code and all settings that are not searched.
        # Copying the best settings into params.yaml leaves them unchanged.
        hash_inputs = [self.search.model_dump(exclude={"trials"}), [job.trial.key for job in self.base_jobs]]
        self.search_hash = fingerprints.hash_value(hash_inputs)

    def generate_jobs(self) -> Iterator[Job]:
        """Yield a job for each proposal that is valid, and has no reusable outcome or pending job."""
        for proposal in generate_proposals(self.search, self.search_directory / f"{self.search_hash}.json"):
            try:
                job = self._build_job(proposal.choices)
                if not self._find_reusable_outcome(job) and (reason := find_check_failure(job)):
                    raise PipelineError(reason)
            except (PipelineError, ValueError) as error:  # Valid values can form an invalid combination.
                print(f"{self.name}: skipping {_format_choices(proposal.choices)}: {error}", flush=True)
                proposal.report_nll(None)
                continue
            key = job.trial.key
            self.proposals[key].append(proposal)
            if key not in self.outcomes and (stored_outcome := self._find_reusable_outcome(job)):
                self.outcomes[key] = stored_outcome.model_copy(update={"choices": proposal.choices})
                self._replay_outcome(stored_outcome)
            if key in self.outcomes:
                proposal.report_nll(self.outcomes[key].val_nll)
            elif key not in self.pending_jobs:
                self.pending_jobs[key] = job
                yield job
        self.is_exhausted = True

    def finalize_job(self, job: Job, result: TrialResult) -> RunEntry | None:
        """Store the job's outcome and return its entry, or return None after an environment failure."""
        if result.failure and result.failure_category == "environment":
            return None
        key = job.trial.key
        is_complete = result.curve and job.train.get_scheduler_metrics(result.curve[-1]).get("progress") == 1
        outcome = Outcome(
            search=self.name,
            name=job.name,
            key=key,
            trial=job.trial,
            choices=self.proposals[key][0].choices,
            ending=(
                ("diverged" if result.failure_category == "divergence" else "failed")
                if result.failure
                else ("finished" if is_complete else "stopped")
            ),
            contest=self.search_hash,
            curve=result.curve,
            commit=job.commit,
        )
        outcome.write(job.directory)
        self.outcomes[key] = outcome
        del self.pending_jobs[key]
        for proposal in self.proposals[key]:
            proposal.report_nll(outcome.val_nll)
        (job.directory / CHECKPOINT_FILE).unlink(missing_ok=True)
        if self.storage:
            self.storage.delete_trial(job)
        return outcome.entry

    def build_scheduler(self) -> Any:
        """Build the ASHA scheduler, if configured. This imports Ray, so call it after `Runner.start_ray`."""
        from pixelshot.pipeline.execution.scheduler import ResumableAsha

        if asha := self.search.asha:
            self.scheduler = ResumableAsha(asha.grace, asha.reduction)
            for outcome in self.outcomes.values():
                self._replay_outcome(outcome)
        return self.scheduler

    def _replay_outcome(self, outcome: Outcome) -> None:
        """Pass a stored curve to ASHA, so that a resumed search keeps its earlier cutoffs."""
        if self.scheduler:
            self.scheduler.replay_curve(outcome.key, outcome.trial.train, outcome.curve)

    def _find_reusable_outcome(self, job: Job) -> Outcome | None:
        """Return the job's stored outcome, unless the job must run again.

        A failed job, which may have run out of memory, is always retried. An early-stopped job is retried
        if the search has changed.
        """
        if not (job.directory / OUTCOME_FILE).exists():
            return None
        outcome = Outcome.read(job.directory)
        must_rerun = outcome.ending == "failed" or (
            outcome.ending == "stopped" and outcome.contest != self.search_hash
        )
        return None if must_rerun else outcome

    def _build_job(self, choices: Choices) -> Job:
        """Build a job. The defaults are the first dataset, budget and seed, and the largest shot count."""
        experiment = self.search.apply_choices(self.planner.experiment, choices)
        variant = next(experiment.iterate_model_sizes())
        variant = variant._replace(shots=variant.shots[-1:])
        variant.validate_architecture()
        job = self.planner.build_job(experiment, experiment.data[0], variant, experiment.seeds[0])
        name = f"{self.name}: {_format_choices(choices)}"
        return replace(
            job,
            name=name,
            directory=self.search_directory / f"{self.name}-{job.trial.key}",
            writes_record=False,
        )


def _format_choices(choices: Choices) -> str:
    return ", ".join(f"{name.rpartition('.')[2]}={value}" for name, value in choices.items())
