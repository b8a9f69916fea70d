"""The candidates that a search proposes, reuses and selects."""

import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from project import Project

from pixelshot.pipeline.commands.search import select_best_outcomes
from pixelshot.pipeline.config.search import Search
from pixelshot.pipeline.execution.monitor import TrialResult
from pixelshot.pipeline.jobs import dvc_sync
from pixelshot.pipeline.search.candidates import SearchState
from pixelshot.pipeline.search.outcomes import Outcome
from pixelshot.pipeline.search.proposals import generate_proposals

LEARNING_RATE_SPACE = {"learning_rate": {"low": 1e-4, "high": 0.1, "log": True}}


@pytest.fixture
def project(tmp_path, glyphs):
    return Project(tmp_path, glyphs).prepare_dataset()


def simulate_search(params, compute_nll, limit=None):
    """Return the proposed jobs, each finalized with `compute_nll(trial)`. Job `limit` stays unfinished."""
    search_state, jobs = SearchState(params, "rate", None), []
    for job in search_state.generate_jobs():
        jobs.append(job)
        if len(jobs) == limit:
            break
        search_state.finalize_job(
            job, TrialResult([{"step": job.train.steps, "seconds": 1, "val_nll": compute_nll(job.trial)}])
        )
    return jobs


@given(seed=st.integers(0, 100))
def test_random_proposals_are_reproducible_in_range_and_typed(seed):
    space = {
        "seed": {"low": 0, "high": 3},
        "architecture": {"inner_loss": ["learned", "likelihood"]},
        "train": LEARNING_RATE_SPACE | {"weight_decay": {"low": 0, "high": 1}},
    }
    search = Search(experiment="e", method="random", trials=3, sampler_seed=seed, space=space)
    sampled_choices = [proposal.choices for proposal in generate_proposals(search, None)]
    assert sampled_choices == [proposal.choices for proposal in generate_proposals(search, None)]
    for choices in sampled_choices:
        assert choices["seed"] in range(4)
        assert choices["architecture.inner_loss"] in ("learned", "likelihood")
        assert 1e-4 <= choices["train.learning_rate"] <= 0.1
        assert isinstance(choices["train.weight_decay"], float)


def test_optuna_converges_and_resumes(project):
    def compute_distance(trial):
        return abs(np.log10(trial.train.learning_rate / 0.003))

    search = {
        "method": "optuna",
        "trials": 40,
        "space": {"model": "conditional", "train": LEARNING_RATE_SPACE},
    }
    params = project.configure_search(**search)
    initial_jobs = simulate_search(params, compute_distance, limit=15)
    resumed_jobs = simulate_search(params, compute_distance)
    assert resumed_jobs[0].name == initial_jobs[-1].name
    assert not {job.name for job in initial_jobs[:-1]} & {job.name for job in resumed_jobs}
    # Random search would give a median of 0.75.
    assert np.median([compute_distance(job.trial) for job in resumed_jobs]) < 0.5
    assert simulate_search(params, compute_distance) == []

    # Copying the best value into params.yaml must not invalidate the search.
    project.experiment["models"]["conditional"]["train"] = {"learning_rate": 0.003}
    assert simulate_search(project.configure_search(**search), compute_distance) == []
    project.experiment["train"]["batch_size"] = 5
    assert len(simulate_search(project.configure_search(**search), compute_distance, limit=3)) == 3


def test_wider_grid_runs_only_new_candidates_and_skips_unbuildable_models(project, capsys):
    space = {"model": ["conditional", "attention"], "budget": [20_000, 10], "seed": [0, 1]}
    jobs = simulate_search(project.configure_search(space=space), lambda trial: 1)
    assert [(job.trial.model, job.trial.budget, job.trial.seed) for job in jobs] == [
        (model, 20_000, seed) for model in space["model"] for seed in (0, 1)
    ]
    assert "no width is within 10% of a budget of 10" in capsys.readouterr().out
    jobs = simulate_search(project.configure_search(space=space | {"seed": [0, 1, 2]}), lambda trial: 1)
    assert [job.trial.seed for job in jobs] == [2, 2]


def test_failed_trial_always_reruns_and_stopped_trial_reruns_when_space_changes(project):
    def build_space(*rates):
        return {"model": "conditional", "train": {"learning_rate": list(rates)}}

    params = project.configure_search(asha=True, space=build_space(0.1, 0.2, 0.3))
    search_state = SearchState(params, "rate", None)
    results = [TrialResult([{"step": step, "seconds": 1, "val_nll": 1}]) for step in (20, 10)] + [
        TrialResult(failure="memory")
    ]
    for job, result in zip(search_state.generate_jobs(), results, strict=True):
        search_state.finalize_job(job, result)
    assert [outcome.ending for outcome in search_state.outcomes.values()] == ["finished", "stopped", "failed"]
    assert [job.train.learning_rate for job in simulate_search(params, lambda trial: 1)] == [0.3]
    params = project.configure_search(asha=True, space=build_space(0.2, 0.3))
    assert [job.train.learning_rate for job in simulate_search(params, lambda trial: 1)] == [0.2]


def test_pulled_search_is_reused_and_deleted_search_reruns(project):
    params = project.configure_search(
        method="optuna", trials=3, space={"model": "conditional", "train": LEARNING_RATE_SPACE}
    )
    simulate_search(params, lambda trial: 1)
    dvc_sync.export_searches(params.paths, ["rate"], params.paths.searches)
    for is_pulled, expected in [(False, 3), (True, 0)]:
        shutil.rmtree(params.paths.store)
        if is_pulled:
            (params.paths.outputs / dvc_sync.SYNCED_DIGESTS_FILE).unlink()
        dvc_sync.import_outputs(params.paths)
        assert len(simulate_search(params, lambda trial: 1)) == expected


def test_select_best_outcomes_uses_mean_over_finished_seeds():
    def build_outcome(rate, seed, nll, ending="finished"):
        choices = {"train.learning_rate": rate, "seed": seed}
        return Outcome.model_construct(choices=choices, ending=ending, curve=[{"val_nll": nll}])

    high_variance = [build_outcome(1, 0, 0.1), build_outcome(1, 1, 0.9)]
    lowest_mean = [build_outcome(2, 0, 0.3), build_outcome(2, 1, 0.4)]
    diverged_once = [build_outcome(3, 0, 0.2), build_outcome(3, 1, 0.1, "diverged")]
    outcomes = high_variance + lowest_mean + diverged_once
    assert select_best_outcomes(outcomes, "rate") == (pytest.approx(0.35), lowest_mean)
