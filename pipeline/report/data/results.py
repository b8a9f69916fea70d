"""Builds the rows of results.csv from records and their MLflow runs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pandas as pd

from pixelshot.models.factory import resolve_recipe
from pixelshot.pipeline.report.data import published
from pixelshot.pipeline.tracking.entries import SWEEP, get_metric_name
from pixelshot.pipeline.tracking.tracker import LoggedRun
from pixelshot.pipeline.training.record import Record, Trial

SENSITIVITY_COLUMN = "support_sensitivity"


def collect_attempts(runs: dict[str, LoggedRun], trial_names: dict[str, str]) -> dict[str, set[str]]:
    """Map each trial name to the digests of all finished runs at its position in the grid.

    `runs` and `trial_names` are keyed by record digest. Every such run evaluated the test set, so it
    counts as an attempt regardless of its other settings.
    """
    digests_by_position = defaultdict(set)
    for digest, run in runs.items():
        if run.tags.get("sweep", SWEEP) == SWEEP:
            digests_by_position[_get_grid_position(run)].add(digest)
    return {
        name: {digest, *digests_by_position[_get_grid_position(runs[digest])]}
        for digest, name in trial_names.items()
    }


def build_results(
    runs: dict[str, LoggedRun], records: Iterable[Record], attempt_counts: dict[str, int]
) -> pd.DataFrame:
    """Return a row per record and shot count. `runs` and `attempt_counts` are keyed by record digest."""
    rows = pd.DataFrame(
        _build_row(record.trial, runs[record.digest], shots, attempt_counts[record.digest])
        for record in records
        for shots in [*record.trial.fewer_shots, record.trial.shots]
    )
    if rows[SENSITIVITY_COLUMN].isna().all():
        rows = rows.drop(columns=SENSITIVITY_COLUMN)
    return rows.astype({"budget": "Int64", "importance_samples": "Int64"}).sort_values(
        ["experiment", "model", "entrant", "image_size", "budget", "shots", "seed"],
        key=lambda column: column.map(_get_model_sort_key) if column.name == "model" else column,
        ignore_index=True,
    )


def _get_grid_position(run: LoggedRun) -> tuple[str | None, ...]:
    param_names = ("experiment", "dataset", "model", "alias", "budget", "shots", "seed")
    return tuple(run.params.get(name) for name in param_names)


def _get_model_sort_key(model: str) -> tuple[int, str]:
    order = [*published.MODEL_TITLES, model]
    return order.index(model), model


def _build_row(trial: Trial, run: LoggedRun, shots: int, attempt_count: int) -> dict[str, Any]:
    """Combine the settings of `trial` with the measurements of `run`."""
    metrics, tags = run.metrics, run.tags
    index: dict[str, Any] = {
        "experiment": trial.experiment,
        "model": trial.model,
        "entrant": trial.alias or trial.model,
        "budget": trial.budget,
        "shots": shots,
        "seed": trial.seed,
        "image_size": max(trial.recipe["shape"][1:]),
    }
    table = published.find_table(trial.experiment, trial.task.supports, trial.task.labels)
    published_result = table.cells.get(trial.model, {}).get(index[table.axis]) if table else None
    predicts_supports = bool(trial.recipe.get("chained") or trial.recipe.get("leave_one_out"))
    return index | {
        "trained_shots": trial.shots,
        "supports": trial.task.supports,
        "labels": trial.task.labels,
        "parameters": int(metrics["parameters"]),
        "steps": int(metrics.get("steps", metrics["steps_done"])),
        "batch_size": trial.train.batch_size,
        "targets_per_episode": 1 + trial.shots * predicts_supports,
        "train_seconds": round(metrics["train_seconds"], 1),
        "cpu_seconds": round(metrics["cpu_seconds"], 1) if "cpu_seconds" in metrics else None,
        "optimizer": trial.train.optimizer,
        "augmented": trial.train.augment,
        "pixelwise": bool(trial.recipe.get("pixelwise")),
        "data": tags["data"],
        "is_bound": tags["is_bound"] == "True",
        **{
            name: metrics.get(get_metric_name(name, shots, trial.shots))
            for name in ("train_nll", "val_nll", "test_nll", "test_ci95", "test_elbo_nll", SENSITIVITY_COLUMN)
        },
        "importance_samples": trial.recipe.get("importance_samples"),
        "paper_nll": published_result.test if published_result else None,
        "paper_size": _has_published_architecture(trial, table, index[table.axis]) if table else None,
        "attempts": attempt_count,
        "hardware": f"{tags['device']} / threads: {tags['threads']} / {tags['precision']}",
        "thread_count": int(tags["threads"]),
        "trial": tags["trial"],
        "commit": tags["commit"],
    }


def _has_published_architecture(trial: Trial, table: published.Table, column: int) -> bool | None:
    """Return whether `trial` has the paper's architecture, or None if `table` lacks its model."""
    if trial.model not in table.cells:
        return None
    cell = table.cells[trial.model].get(column)
    if trial.budget and not (cell and table.axis == "budget"):
        return False
    task_settings = {name: trial.recipe[name] for name in ("shape", "levels", "shots", "classes")}
    expected_recipe = resolve_recipe(
        trial.model, **task_settings, **table.architecture | (cell.architecture if cell else {})
    )
    ignored_keys = {"importance_samples", "leave_one_out"} | ({"planes"} if trial.budget else set())
    # Settings introduced after the record was written are skipped: their defaults preserve behaviour.
    return all(
        trial.recipe[name] == expected_recipe[name]
        for name in (expected_recipe.keys() & trial.recipe.keys()) - ignored_keys
    )
