"""Training or fine-tuning one model on a directory with one subdirectory per class."""

import copy
import hashlib
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import ValidationError
from safetensors.torch import save as serialize

from pixelshot.models.base import DensityModel
from pixelshot.models.catalog import CATALOG
from pixelshot.models.context import MAX_SHOTS
from pixelshot.models.factory import DEFAULT_TASK, build, get_task_defaults, resolve_recipe
from pixelshot.models.serialization import load, resolve_weights_path, save
from pixelshot.pipeline.apply.inputs import AnyPath, emit_warning, translate_errors
from pixelshot.pipeline.apply.outputs import validate_outputs
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.sources.directory import (
    DEFAULT_HOLDOUT_RATIO,
    MAX_SIZE,
    ImageFormat,
    ImageKind,
    choose_format,
    complete_splits,
    describe_overlap,
    find_splits,
    write_classes,
)
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.training.device import DeviceConfig
from pixelshot.pipeline.training.evaluation import evaluate_model
from pixelshot.pipeline.training.loop import fit
from pixelshot.pipeline.training.progress import TrialProgress
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.utils.files import write_atomically
from pixelshot.pipeline.utils.imports import add_import_path

DEFAULT_ARCHITECTURE = "context"
DEFAULT_MINUTES = 10
MAX_STEPS = 10**9  # The step limit of a run that has only a time limit.
# Attention cost is quadratic in the shot count, and photos are larger than drawings.
MAX_DEFAULT_PHOTO_SHOTS = 4
DEFAULT_LEARNING_RATE, FINE_TUNING_LEARNING_RATE = 0.01, 0.002
DEFAULT_BATCH_SIZE = 4
# Summed over all images of a step. The context model needs about 25 MB per 1,000 pixels.
DEFAULT_STEP_PIXELS, MAX_STEP_PIXELS = 150_000, 600_000


class TrainingResult(NamedTuple):
    """The result of `train`.

    Attributes:
        model: The model with the saved weights, on the CPU and in evaluation mode.
        val_nll: The validation NLL of the saved weights, in nats per dimension.
        held_out: The names of the validation classes.
        steps: The number of optimiser steps taken.
    """

    model: DensityModel
    val_nll: float
    held_out: list[str]
    steps: int


class Run(NamedTuple):
    name: str
    train: TrainingConfig


@translate_errors()
def train(
    directory: AnyPath,
    out: AnyPath,
    *,
    start: AnyPath | None = None,
    model: str | None = None,
    kind: ImageKind = "auto",
    size: int | None = None,
    shots: int | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    augment: bool | None = None,
    seed: int = 0,
    overwrite: bool = False,
    quiet: bool = False,
) -> TrainingResult:
    """Train or fine-tune a model, and save the weights with the lowest validation NLL.

    After an interruption, an identical call resumes from a checkpoint in the directory of `out`.

    Args:
        directory: One subdirectory of images per class, optionally under train, val and test directories.
        out: The .safetensors file to write.
        start: A weights file or pretrained model name to fine-tune. It determines `model`, `kind`, `size`
            and `shots`, which must be omitted.
        model: The architecture of a new model. Defaults to "context".
        kind: "drawings" (binary), "photos" (colour), or "auto" to detect it from the images.
        size: The side length of the model's images. Defaults to 26 for drawings and 32 for photos.
        shots: The support set size in training. Defaults to the architecture's, and to at most 4 for photos.
        minutes: The time limit. Defaults to 10 if `steps` is also None.
        steps: The step limit. Training stops at whichever limit it reaches first.
        batch_size: The number of episodes per step. Defaults to 4, or fewer for large episodes.
        learning_rate: The peak learning rate. Defaults to 0.01, or to 0.002 with `start`.
        augment: Whether to flip and rotate each episode. Defaults to true for drawings only.
        seed: The seed of the initial weights and the batches.
        overwrite: Whether to replace an existing `out`. Inputs are never replaced.
        quiet: Whether to suppress progress output.

    Returns:
        The trained model, with its validation NLL, validation classes and step count.

    Raises:
        PipelineError: If an argument is invalid, an input is unreadable, `out` cannot be written or the loss
            diverges.
    """
    directory, out = Path(directory), Path(out)
    if out.suffix != ".safetensors":  # A bare name could denote a directory or a pretrained model.
        raise PipelineError(f"--out must end in .safetensors; got {out}")
    input_paths = [] if start is None else [resolve_weights_path(start)]
    provided_splits = find_splits(directory, allow_flat_test=True)
    input_paths += [
        file for classes in provided_splits.values() for files in classes.values() for file in files
    ]
    validate_outputs([out], input_paths, overwrite)
    splits = complete_splits(provided_splits, val=DEFAULT_HOLDOUT_RATIO)
    if overlap := describe_overlap(splits, "val"):
        emit_warning(f"{overlap}, so the validation NLL does not measure generalisation to new classes")

    torch.manual_seed(seed)
    if start is None:
        _validate_range("size", size, 1, MAX_SIZE)
        _validate_range("shots", shots, 0, MAX_SHOTS)
        image_format = choose_format(provided_splits["train"], kind, size)
        network = _build_model(model or DEFAULT_ARCHITECTURE, image_format, shots)
    elif (model, kind, size, shots) != (None, "auto", None, None):
        raise PipelineError(f"--from {start} determines --model, --kind, --size and --shots; omit them")
    else:
        network = load(start)
        if network.classes:
            raise PipelineError(f"--from {start} is class-conditional, so it cannot learn new classes")
    default_learning_rate = FINE_TUNING_LEARNING_RATE if start else DEFAULT_LEARNING_RATE
    settings = _build_training_config(
        steps=MAX_STEPS if steps is None else steps,
        minutes=DEFAULT_MINUTES if minutes is None and steps is None else minutes,
        batch_size=_resolve_batch_size(network, batch_size),
        learning_rate=default_learning_rate if learning_rate is None else learning_rate,
        # A rotated drawing is a plausible new character, but a rotated photo is out of distribution.
        augment=network.levels == 2 if augment is None else augment,
    )

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory:
        image_format = ImageFormat(network.preprocessing, network.shape, network.levels)
        # No test score is computed, so no classes are held out for a test split.
        # A test directory is read only so that copies of its images are excluded from training.
        metadata = write_classes({"test": splits["val"]} | splits, image_format, Path(temp_directory))
        dataset = Dataset.finalize(Path(temp_directory), metadata)
        key = _compute_checkpoint_key(network, dataset, settings, seed)
        run, checkpoint = Run(out.name, settings), out.with_name(f"{out.name}.{key}.checkpoint")
        val_nll, step_count = _fit_model(network, dataset, run, checkpoint, seed, bool(start), quiet)

    validate_outputs([out], input_paths, overwrite)  # `out` may have been created during training.
    with write_atomically(out) as temp_path:
        save(network.cpu().eval(), temp_path)
    checkpoint.unlink()
    return TrainingResult(network, val_nll, list(splits["val"]), step_count)


def _build_model(name: str, image_format: ImageFormat, shots: int | None) -> DensityModel:
    if name not in CATALOG:
        add_import_path(Path.cwd())
    if shots is None:
        default_shots = (DEFAULT_TASK | resolve_recipe(name, **get_task_defaults(name)))["shots"]
        shots = default_shots if image_format.levels == 2 else min(default_shots, MAX_DEFAULT_PHOTO_SHOTS)
    network = build(name, shape=image_format.shape, levels=image_format.levels, shots=shots, classes=0)
    network.preprocessing = image_format.preprocessing
    return network


def _resolve_batch_size(model: DensityModel, requested_size: int | None) -> int:
    shots, (_, height, width) = model.recipe["shots"], model.shape
    episode_pixels = (1 + shots) * height * width
    default_size = max(1, min(DEFAULT_BATCH_SIZE, DEFAULT_STEP_PIXELS // episode_pixels))
    batch_size = default_size if requested_size is None else requested_size
    if batch_size * episode_pixels > MAX_STEP_PIXELS:
        raise PipelineError(
            f"the limit is {MAX_STEP_PIXELS:,} pixels per step, but {batch_size} x (1 + {shots}) images of "
            f"{width}x{height} have {batch_size * episode_pixels:,}; lower --batch-size, --shots or --size"
        )
    return batch_size


def _fit_model(
    model: DensityModel,
    dataset: Dataset,
    run: Run,
    checkpoint: Path,
    seed: int,
    is_fine_tuning: bool,
    quiet: bool,
) -> tuple[float, int]:
    """Train `model` in place, and return the validation NLL of its final weights and the step count."""
    train_sampler, val_sampler = (
        EpisodeSampler(dataset, split, model.recipe["shots"], Task()) for split in ("train", "val")
    )
    device_config = DeviceConfig.detect()
    with TrialProgress(quiet) as progress:
        progress.print_message(
            run,
            f"{model.recipe['name']} with {model.parameter_count:,} parameters, on {len(dataset.train):,} "
            f"{'drawings' if model.levels == 2 else 'photos'} of {len(dataset.train.names):,} classes; "
            f"held out for validation: {len(dataset.val.names):,}",
        )
        if checkpoint.exists():
            progress.print_message(run, "resuming from the existing checkpoint")
        elif any(path.name.startswith(f"{run.name}.") for path in checkpoint.parent.glob("*.checkpoint")):
            progress.print_message(
                run, "starting from step 0: the existing checkpoint has different data or settings"
            )
        if is_fine_tuning:
            initial_weights = copy.deepcopy(model.state_dict())
            model.to(device_config.device)
            initial_nll = float(evaluate_model(model, val_sampler, run.train.val_episodes).nll.mean())
            progress.print_message(run, f"validation {initial_nll:.4f} before fine-tuning")
        progress.start_run(run)
        history = fit(
            model,
            train_sampler,
            val_sampler,
            run.train,
            seed=seed,
            device_config=device_config,
            checkpoint=checkpoint,
            on_progress=lambda curve: progress.update_run(run, curve[-1]),
        )
    step_count = int(history.curve[-1]["step"])
    if is_fine_tuning and initial_nll <= history.best_nll:
        emit_warning("fine-tuning did not lower the validation NLL, so the initial weights are saved")
        model.load_state_dict(initial_weights)
        return initial_nll, step_count
    return history.best_nll, step_count


def _compute_checkpoint_key(
    model: DensityModel, dataset: Dataset, settings: TrainingConfig, seed: int
) -> str:
    """Hash everything that a checkpoint depends on, so that a run never resumes another run's checkpoint."""
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    return fingerprints.hash_value(
        {
            "recipe": model.recipe,
            "weights": hashlib.sha256(serialize(weights)).hexdigest(),
            "data": dataset.metadata.fingerprint,
            "settings": settings.model_dump(),
            "seed": seed,
            "code": fingerprints.hash_code(fit.__module__, type(model).__module__),
        }
    )


def _build_training_config(**options: Any) -> TrainingConfig:
    try:
        settings = TrainingConfig(weight_decay=0.05, val_episodes=64, **options)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise PipelineError(
            f"{first_error['loc'][0]}: {first_error['msg']}, not {first_error['input']!r}"
        ) from error
    # Each validation saves a checkpoint: the count balances lost work against the time spent validating.
    validation_count = min(settings.steps / 50, 2 * (settings.minutes or math.inf), 100)
    return settings.model_copy(update={"validations": max(4, int(validation_count))})


def _validate_range(name: str, value: int | None, minimum: int, maximum: int) -> None:
    if value is not None and not minimum <= value <= maximum:
        raise PipelineError(f"{name} must be from {minimum} to {maximum}, not {value}")
