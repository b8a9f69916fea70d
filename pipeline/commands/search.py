"""The search command: run each search, and write its table of trials and its best settings."""

from contextlib import nullcontext, suppress
from itertools import chain
from statistics import fmean
from typing import Any

import pandas as pd
import yaml

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.execution.runner import Runner, build_incomplete_error, open_runner
from pixelshot.pipeline.jobs import dvc_sync
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.search.candidates import SearchState
from pixelshot.pipeline.search.outcomes import Outcome, get_parent_run_name
from pixelshot.pipeline.utils.files import write_atomically


def run_searches(params: Params, names: list[str]) -> None:
    with (
        open_runner(params.paths, params.sweep, params.tracking) as runner,
        write_atomically(params.paths.searches) as directory,
    ):
        directory.mkdir()
        dvc_sync.import_outputs(params.paths)
        searches = [SearchState(params, name, runner.storage) for name in names]
        base_jobs = [job for search_state in searches for job in search_state.base_jobs]
        for search_state in searches:
            _run_search(search_state, runner, base_jobs)
            table = _build_trial_table(search_state)
            table.to_csv(directory / f"{search_state.name}.csv", index=False, float_format="%.6g")
            best_settings = _format_best_settings(search_state)
            (directory / f"{search_state.name}.yaml").write_text(best_settings, encoding="utf-8")
            print(best_settings, flush=True)
        dvc_sync.export_searches(params.paths, names, directory)


def _run_search(search_state: SearchState, runner: Runner, base_jobs: list[Job]) -> None:
    parent_run_name, jobs, failures = get_parent_run_name(search_state.name), search_state.generate_jobs(), {}
    if first_job := next(jobs, None):
        runner.start_ray(base_jobs)
        failures = runner.run_jobs(
            parent_run_name,
            chain([first_job], jobs),
            search_state.finalize_job,
            search_state.build_scheduler(),
        )
    is_complete = search_state.is_exhausted and not search_state.pending_jobs
    # An MLflow error must not mask the failures of trials.
    with nullcontext() if is_complete else suppress(PipelineError):
        runner.tracker.sync_runs(entries := [outcome.entry for outcome in search_state.outcomes.values()])
        runner.tracker.finalize_parent_run(
            parent_run_name, entries, has_failures=bool(failures), is_complete=is_complete
        )
    if not is_complete:
        trial_count = len(search_state.outcomes) + len(search_state.pending_jobs)
        raise build_incomplete_error(
            [job.name for job in search_state.pending_jobs.values()], trial_count, failures
        )


def _build_trial_table(search_state: SearchState) -> pd.DataFrame:
    rows = pd.DataFrame(
        outcome.choices
        | {
            "ending": outcome.ending,
            "steps_done": int(outcome.curve[-1]["step"]) if outcome.curve else 0,
            "val_nll": outcome.val_nll,
            "trial": outcome.key,
        }
        for outcome in search_state.outcomes.values()
    )
    return rows if rows.empty else rows.sort_values(["val_nll", "trial"])


def _format_best_settings(search_state: SearchState) -> str:
    nll, seed_outcomes = select_best_outcomes(list(search_state.outcomes.values()), search_state.name)
    search = search_state.search
    models = search.apply_choices(search_state.planner.experiment, seed_outcomes[0].choices).models
    entry = {name: model_config.model_dump(exclude_defaults=True) for name, model_config in models.items()}
    mean_note = f", as the mean of {len(seed_outcomes)} seeds" if len(seed_outcomes) > 1 else ""
    return (
        f"# {search_state.name}: the best of {len(search_state.outcomes)} trials has "
        f"validation NLL {nll:.4f}{mean_note}.\n"
        f"# Paste this under sweep.experiments.{search.experiment}.models.\n"
    ) + yaml.safe_dump(entry, sort_keys=False)


def select_best_outcomes(outcomes: list[Outcome], name: str) -> tuple[float, list[Outcome]]:
    """Return the lowest mean validation NLL over seeds, and the finished outcomes of that configuration.

    A configuration that finished with every seed ranks above any that did not.
    """
    outcomes_by_configuration: dict[str, list[Outcome]] = {}
    for outcome in outcomes:
        configuration = {name: value for name, value in outcome.choices.items() if name != "seed"}
        outcomes_by_configuration.setdefault(repr(configuration), []).append(outcome)
    ranked_configurations: list[Any] = []
    for seed_outcomes in outcomes_by_configuration.values():
        if finished := [outcome for outcome in seed_outcomes if outcome.ending == "finished"]:
            mean_nll = fmean(outcome.val_nll or 0 for outcome in finished)
            ranked_configurations.append((len(finished) < len(seed_outcomes), mean_nll, finished))
    if not ranked_configurations:
        raise PipelineError(f"no trial of search {name} finished; change sweep.searches.{name}.space")
    return min(ranked_configurations, key=lambda rank: rank[:2])[1:]
