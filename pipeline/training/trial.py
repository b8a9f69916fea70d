"""Training and scoring one trial, and writing its record."""

import math
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from pixelshot.models.base import DensityModel
from pixelshot.models.factory import build
from pixelshot.models.serialization import save
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.storage import SPLITS, Dataset
from pixelshot.pipeline.errors import DivergedError
from pixelshot.pipeline.imaging.mosaics import build_mosaic, convert_to_rgb, sample_rows, stack_horizontally
from pixelshot.pipeline.training.device import DeviceConfig
from pixelshot.pipeline.training.evaluation import compute_ci95, evaluate_model
from pixelshot.pipeline.training.integrity import compute_checksum
from pixelshot.pipeline.training.loop import CurvePoint, History, fit
from pixelshot.pipeline.training.record import (
    CHECKPOINT_FILE,
    CURVE_FILE,
    SAMPLES_FILE,
    SCORES_FILE,
    SNAPSHOTS_FILE,
    WEIGHTS_FILE,
    Record,
    Scores,
    Trial,
)

ProgressCallback = Callable[[list[CurvePoint]], None]

SAMPLE_ROW_COUNT, SAMPLES_PER_ROW = 4, 6
SENSITIVITY_EPISODE_COUNT = 16


def train_trial(
    trial: Trial, dataset: Dataset, directory: Path, use_gpu: bool, on_progress: ProgressCallback
) -> tuple[DensityModel, History]:
    """Train the model of `trial`, resuming from any checkpoint in `directory`. Reads no test images."""
    torch.manual_seed(trial.seed)
    model = build(**trial.recipe)
    model.preprocessing = dataset.metadata.preprocessing
    train_sampler, val_sampler = (
        EpisodeSampler(dataset, split, trial.shots, trial.task) for split in ("train", "val")
    )
    return model, fit(
        model,
        train_sampler,
        val_sampler,
        trial.train,
        seed=trial.seed,
        device_config=DeviceConfig.detect(trial.train.precision, use_gpu),
        checkpoint=directory / CHECKPOINT_FILE,
        on_progress=on_progress,
    )


def run_trial(
    trial: Trial,
    dataset: Dataset,
    directory: Path,
    *,
    commit: str,
    use_gpu: bool = True,
    on_progress: ProgressCallback = lambda curve: None,
) -> Record:
    """Train and score `trial`, and write its record to `directory`."""
    model, history = train_trial(trial, dataset, directory, use_gpu, on_progress)
    scores, episode_tables = {}, []
    for shots in (*trial.fewer_shots, trial.shots):
        scores[shots], episode_table = _score_splits(model, dataset, shots, trial.task)
        episode_tables.append(episode_table)
    save(model, directory / WEIGHTS_FILE)
    record = Record(
        key=trial.key,
        trial=trial,
        scores=scores,
        data=dataset.metadata.origin,
        parameters=model.parameter_count,
        is_bound=model.is_bound,
        best_step=history.best_step,
        train_seconds=history.curve[-1]["seconds"],
        cpu_seconds=history.cpu_seconds,
        commit=commit,
        machine=DeviceConfig.detect(trial.train.precision, use_gpu).describe(),
        weights_sha256=compute_checksum(directory / WEIGHTS_FILE),
    )
    pd.DataFrame(history.curve).to_csv(directory / CURVE_FILE, index=False, float_format="%.6g")
    pd.concat(episode_tables).to_csv(directory / SCORES_FILE, index=False, float_format="%.6g")
    if history.snapshots:
        np.save(directory / SNAPSHOTS_FILE, torch.stack(history.snapshots).numpy())
    val_sampler = EpisodeSampler(dataset, "val", trial.shots, trial.task)
    _save_sample_figure(model, val_sampler, directory / SAMPLES_FILE)
    record.write(directory)
    (directory / CHECKPOINT_FILE).unlink()
    return record


@torch.no_grad()
def measure_support_sensitivity(model: DensityModel, sampler: EpisodeSampler) -> float | None:
    """Return the mean absolute change in NLL, in nats per dimension, when episodes exchange support sets.

    The result is 0 for a model that ignores its support set, and None if the episodes have none.
    """
    images, support, label = sampler.get_episodes(sampler.select_targets(SENSITIVITY_EPISODE_COUNT))
    if support is None:
        return None
    exchanged_support = support.roll(len(support) // 2, dims=0)  # Adjacent targets often share a group.
    was_training = model.training
    model.eval()
    log_probs = model.log_prob(images, support, label=label)
    exchanged_log_probs = model.log_prob(images, exchanged_support, label=label)
    model.train(was_training)
    return (log_probs - exchanged_log_probs).abs().mean().item() / math.prod(model.shape)


def _save_sample_figure(model: DensityModel, sampler: EpisodeSampler, path: Path) -> None:
    """Save one row per episode: its support set (or its target, if it has none), followed by samples."""
    episodes = sampler.get_episodes(sampler.select_preview_targets(SAMPLE_ROW_COUNT))
    reference_images = episodes.images[:, None] if episodes.support is None else episodes.support
    panels = reference_images, sample_rows(model, episodes, SAMPLES_PER_ROW)
    stack_horizontally([build_mosaic(convert_to_rgb(panel, model.levels)) for panel in panels]).save(path)


def _score_splits(
    model: DensityModel, dataset: Dataset, shots: int, task: Task
) -> tuple[Scores, pd.DataFrame]:
    """Return the mean scores at `shots`, and a table with one row per episode of each split."""
    train, val, test = (EpisodeSampler(dataset, split, shots, task) for split in SPLITS)
    table_by_split = {
        "train": evaluate_model(model, train, limit=len(test.targets)),
        "val": evaluate_model(model, val),
        "test": evaluate_model(model, test),
    }
    for split, table in table_by_split.items():
        if not np.isfinite(table.nll).all():
            raise DivergedError(f"the NLL of a {split} episode is not finite; try a lower learning_rate")
    ci95 = compute_ci95(table_by_split["test"].nll, table_by_split["test"].group)
    scores = Scores(
        **{f"{split}_nll": table.nll.mean() for split, table in table_by_split.items()},
        test_ci95=None if math.isnan(ci95) else ci95,
        other_test_nlls={
            name: evaluate_model(estimator, test).nll.mean()
            for name, estimator in model.build_other_estimators().items()
        },
        support_sensitivity=measure_support_sensitivity(model, val),
    )
    tables = [table.assign(split=split, shots=shots) for split, table in table_by_split.items()]
    return scores, pd.concat(tables)
