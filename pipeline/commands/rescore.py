"""`pixelshot rescore`: verify archived scores by evaluating the archived weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from pixelshot.models.serialization import load
from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.datasets.episodes import EpisodeSampler
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.selection import is_prepared
from pixelshot.pipeline.report.data.membership import GridMembership
from pixelshot.pipeline.training.evaluation import evaluate_model
from pixelshot.pipeline.training.record import SCORES_FILE, WEIGHTS_FILE, Record, find_corruption

RELATIVE_TOLERANCE = 1e-4  # Per episode. Covers float32 summation differences between machines.


class RescoreResult(NamedTuple):
    name: str
    shots: int
    recorded_nll: float
    recomputed_nll: float
    max_relative_error: float  # The maximum over episodes.

    @property
    def passed(self) -> bool:
        return (
            self.max_relative_error <= RELATIVE_TOLERANCE
            and abs(self.recomputed_nll / self.recorded_nll - 1) <= RELATIVE_TOLERANCE
        )

    def __str__(self) -> str:
        return (
            f"{'ok' if self.passed else 'FAILED':6} {self.name}, shots={self.shots}: "
            f"recorded {self.recorded_nll:.6f}, recomputed {self.recomputed_nll:.6f}; "
            f"maximum relative error per episode {self.max_relative_error:.4%}"
        )


def rescore_trials(params: Params, trial_names: list[str]) -> Iterator[RescoreResult]:
    """Evaluate archived weights on the full test set, and yield a result per trial and shot count.

    If `trial_names` is empty, evaluate every trial of the grid that has archived weights.
    """
    directories = {
        path.parent.name: path.parent for path in sorted(params.paths.archive.glob(f"*/{WEIGHTS_FILE}"))
    }
    if not directories:
        raise PipelineError(
            f"{params.paths.archive} contains no weights; list the trials to archive in report.weights"
        )
    for name in set(trial_names) - directories.keys():
        raise PipelineError("\n  ".join([f"{name} has no archived weights; choose from:", *directories]))
    membership = GridMembership(params)
    for name in trial_names or directories:
        if file_error := find_corruption(directories[name]):
            raise PipelineError(
                f"{file_error}. Restore it, or run `pixelshot report --archived` to repair it"
            )
        if (record := Record.read(directories[name])).trial in membership or trial_names:
            yield from _rescore_trial(params, directories[name], record)


def _rescore_trial(params: Params, directory: Path, record: Record) -> Iterator[RescoreResult]:
    trial = record.trial
    if not is_prepared(params, trial.dataset):
        prepare_data(params, trial.dataset)
    dataset_directory = params.paths.get_dataset_directory(trial.dataset)
    dataset = Dataset.open(dataset_directory)
    if dataset.metadata.fingerprint != trial.data_fingerprint:
        raise PipelineError(
            f"{trial.name} was scored on a dataset with fingerprint {trial.data_fingerprint}, "
            f"but {dataset_directory} has fingerprint {dataset.metadata.fingerprint}"
        )
    try:
        model = load(directory / WEIGHTS_FILE)
    except ValueError as error:
        raise PipelineError(str(error)) from error
    test_scores = pd.read_csv(directory / SCORES_FILE).query("split == 'test'").set_index("target")
    for shots, scores in record.scores.items():
        sampler = EpisodeSampler(dataset, "test", shots, trial.task)
        nlls = evaluate_model(model, sampler).set_index("target").nll
        max_relative_error = (nlls / test_scores.nll[test_scores.shots == shots] - 1).abs().max(skipna=False)
        yield RescoreResult(trial.name, shots, scores.test_nll, nlls.mean(), max_relative_error)
