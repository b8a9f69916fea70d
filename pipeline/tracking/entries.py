"""The contents of a trial's MLflow run, independent of the MLflow API."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pixelshot.pipeline.training.record import Record, Trial, read_curve, read_records

SWEEP, PUBLISHED = "sweep", "published"  # Names of parent runs. Each search also has a parent run.


@dataclass(frozen=True)
class RunEntry:
    parent_run_name: str
    name: str
    trial: Trial
    tags: dict[str, Any]
    # The remaining fields are set when the trial has ended.
    key: str = ""  # The stored key. It differs from `trial.key` if a later release adds settings.
    digest: str = ""
    outcome: str = "running"
    status: str = "FINISHED"
    curve: list[dict[str, float]] = field(default_factory=list)
    metrics: dict[str, float] = field(default_factory=dict)
    directory: Path | None = None  # Contains the weights and samples.

    @property
    def seconds(self) -> float:
        return self.curve[-1]["seconds"] if self.curve else 0

    @property
    def settings(self) -> dict[str, Any]:
        trial = self.trial
        trial_settings = (
            trial.model_dump(exclude={"recipe", "train", "task"}, exclude_none=True) | trial.task.model_dump()
        )
        architecture = {
            f"architecture.{name}": value for name, value in trial.recipe.items() if name != "name"
        }
        return (
            {"model": trial.model} | trial_settings | trial.train.model_dump(exclude_none=True) | architecture
        )


def read_entry(directory: Path, parent_run_name: str = SWEEP) -> RunEntry:
    record = Record.read(directory)
    metrics = record.model_dump(
        include={"parameters", "train_seconds", "cpu_seconds", "best_step"}, exclude_none=True
    )
    for shots, scores in record.scores.items():
        nlls = scores.model_dump(exclude_none=True)
        nlls |= {f"test_{name}_nll": nll for name, nll in nlls.pop("other_test_nlls").items()}
        metrics |= {get_metric_name(name, shots, record.trial.shots): nll for name, nll in nlls.items()}
    return RunEntry(
        parent_run_name,
        record.trial.name,
        record.trial,
        tags=record.model_dump(include={"data", "is_bound", "commit"}) | record.machine,
        key=record.key,
        digest=record.digest,
        outcome="finished",
        curve=read_curve(directory),
        metrics=metrics,
        directory=directory,
    )


def read_entries(parent_directory: Path) -> list[RunEntry]:
    return [read_entry(directory) for directory in read_records(parent_directory)]


def get_metric_name(score: str, shots: int, trained_shots: int) -> str:
    return score if shots == trained_shots else f"{shots}shot/{score}"
