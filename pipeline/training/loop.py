"""The training loop."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch

from pixelshot.models.base import DensityModel
from pixelshot.pipeline.datasets.augmentation import Augmentation
from pixelshot.pipeline.datasets.episodes import EpisodeSampler
from pixelshot.pipeline.errors import DivergedError
from pixelshot.pipeline.training.checkpoints import restore_checkpoint, save_checkpoint
from pixelshot.pipeline.training.device import DeviceConfig
from pixelshot.pipeline.training.evaluation import evaluate_model
from pixelshot.pipeline.training.optimizers import Optimizer
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.training.steps import build_train_step
from pixelshot.pipeline.utils.memory import disable_heap_trimming

MAX_CURVE_POINTS = 100
CHECKPOINT_INTERVAL_SECONDS = 300  # After this interval, the next curve point saves a checkpoint.

CurvePoint = dict[str, float]  # step, seconds, loss and, at a validation step, val_nll.


@dataclass
class History:
    """The state of a run. The field names are part of the checkpoint format."""

    done: float = 0.0  # The completed fraction of the run.
    curve: list[CurvePoint] = field(default_factory=list)
    cpu_seconds: float = 0.0  # Unlike wall time, it excludes waiting for other processes.
    best_nll: float = math.inf
    best_step: int = 0
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    snapshots: list[torch.Tensor] = field(default_factory=list)  # Each uint8 [N,C,H,W].


def fit(
    model: DensityModel,
    train_sampler: EpisodeSampler,
    val_sampler: EpisodeSampler,
    settings: TrainingConfig,
    *,
    seed: int,
    device_config: DeviceConfig,
    checkpoint: Path,
    on_progress: Callable[[list[CurvePoint]], None] = lambda curve: None,
) -> History:
    """Train `model` in place, resuming from `checkpoint` if it exists.

    `on_progress` receives the curve after each new point. On return, `model` has the weights with the lowest
    validation NLL. Raises `DivergedError` if the loss or the validation NLL is not finite.
    """
    disable_heap_trimming()
    model.to(device_config.device).train()
    optimizer = Optimizer(model, settings, device_config.bfloat16)
    history = (
        History(**restore_checkpoint(checkpoint, model, optimizer)) if checkpoint.exists() else History()
    )
    last_point = history.curve[-1] if history.curve else {"step": 0, "seconds": 0.0}
    step, start_time = int(last_point["step"]), time.perf_counter() - last_point["seconds"]
    cpu_start_time = time.process_time() - history.cpu_seconds
    augmentation = Augmentation(settings.warp, model.transform_labels) if settings.augment else None
    batches = train_sampler.iterate_batches(
        settings.batch_size, seed, step, augmentation, device_config.device
    )
    train_step = build_train_step(model, optimizer, device_config, settings.compile)
    curve_point_count = min(MAX_CURVE_POINTS, settings.steps // 10)

    losses, last_save_time = [], time.perf_counter()
    while (start_progress := history.done) < 1:
        optimizer.set_learning_rate(start_progress)
        losses.append(train_step(next(batches)))
        step += 1
        history.done = settings.compute_progress(step, time.perf_counter() - start_time)
        should_validate = _crosses_boundary(settings.validations, start_progress, history.done)
        if not (should_validate or _crosses_boundary(curve_point_count, start_progress, history.done)):
            continue

        point = {"step": step, "loss": torch.stack(losses).mean().item()}  # The only device synchronisation.
        losses.clear()
        if should_validate:
            val_nlls = evaluate_model(model, val_sampler, settings.val_episodes).nll
            point["val_nll"] = float(val_nlls.to_numpy().mean())
        if not all(map(math.isfinite, point.values())):
            raise DivergedError(
                f"the loss was no longer finite at step {step}; "
                f"try a learning_rate below {settings.learning_rate}"
            )
        history.curve.append(point | {"seconds": time.perf_counter() - start_time})
        history.cpu_seconds = time.process_time() - cpu_start_time
        if should_validate:
            if point["val_nll"] < history.best_nll:
                history.best_nll, history.best_step = point["val_nll"], step
                history.best_weights = copy.deepcopy(model.state_dict())
            if settings.snapshots:
                _, support, label = val_sampler.get_episodes(
                    np.resize(val_sampler.select_preview_targets(settings.snapshots), settings.snapshots)
                )
                history.snapshots.append(model.sample(settings.snapshots, support, label=label, seed=0).cpu())
        if should_validate or time.perf_counter() - last_save_time > CHECKPOINT_INTERVAL_SECONDS:
            save_checkpoint(checkpoint, model, optimizer, vars(history))
            last_save_time = time.perf_counter()
        on_progress(history.curve)

    model.load_state_dict(history.best_weights)
    return history


def _crosses_boundary(interval_count: int, start: float, end: float) -> bool:
    """Return whether (`start`, `end`] contains a multiple of 1 / `interval_count`, allowing for rounding."""
    return int(interval_count * end + 1e-9) > int(interval_count * start + 1e-9)
