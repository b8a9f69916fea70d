"""Training on a GPU: batches, CUDA graphs, checkpoints and complete trials."""

from contextlib import suppress

import pytest
import torch
from small_models import REDUCED_SETTINGS, build_small_model

from pixelshot.models import CATALOG, checks, load
from pixelshot.models.factory import resolve_recipe
from pixelshot.pipeline.datasets.augmentation import Augmentation
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.training.device import DeviceConfig
from pixelshot.pipeline.training.evaluation import evaluate_model
from pixelshot.pipeline.training.loop import fit
from pixelshot.pipeline.training.optimizers import Optimizer
from pixelshot.pipeline.training.record import WEIGHTS_FILE, Trial
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.training.steps import STEPS_BEFORE_CAPTURE, build_train_step
from pixelshot.pipeline.training.trial import run_trial


@pytest.mark.parametrize(("warp_probability", "max_mismatch"), [(0, 0), (0.5, 1e-4)])
def test_batches_match_cpu(glyphs, warp_probability, max_mismatch, device):
    """A warp rounds differently on each device, which can move a pixel that lies on the threshold."""
    sampler = EpisodeSampler(Dataset.open(glyphs), "train", 4, Task())
    augmentation = Augmentation(warp_probability, label_transforms=True)
    actual, expected = (
        next(sampler.iterate_batches(32, 0, 5, augmentation, target_device))
        for target_device in (device, "cpu")
    )
    for on_gpu, on_cpu in zip(actual, expected, strict=True):
        assert on_gpu.is_cuda
        assert (on_gpu.cpu() != on_cpu).float().mean() <= max_mismatch


@pytest.mark.parametrize(("optimizer_name", "bfloat16"), [("muon", True), ("rmsprop", False)])
@pytest.mark.parametrize("name", CATALOG)
def test_cuda_graph_losses_match_eager_losses(name, optimizer_name, bfloat16, device):
    def get_losses(use_fast_path):
        model = build_small_model(name, (1, 12, 12), classes=3).to(device)
        settings = TrainingConfig(
            steps=10, optimizer=optimizer_name, learning_rate=0.01 if bfloat16 else 1e-4
        )
        optimizer = Optimizer(model, settings, bfloat16)
        step, losses = build_train_step(model, optimizer, DeviceConfig(device, bfloat16), use_fast_path), []
        for index in range(STEPS_BEFORE_CAPTURE + 5):
            optimizer.set_learning_rate(index / 10)
            episodes = checks.sample_random_episodes(model, 16, index)
            episodes.images[:, :, : 4 + index] = 0  # Stale inputs or weights would then change the loss.
            losses.append(step(episodes))
        return losses

    torch.testing.assert_close(get_losses(True), get_losses(False), rtol=0.01, atol=0)


def test_resumed_run_matches_uninterrupted_run(glyphs, tmp_path, device):
    def get_losses(checkpoint_name, on_progress=lambda curve: None):
        model = build_small_model("context", (1, 26, 26), shots=2, transform_labels=True)
        settings = TrainingConfig(steps=40, batch_size=4, validations=2, augment=True, warp=0.5, snapshots=2)
        samplers = (EpisodeSampler(Dataset.open(glyphs), split, 2, Task()) for split in ("train", "val"))
        options = {
            "device_config": DeviceConfig(device, bfloat16=False),
            "checkpoint": tmp_path / checkpoint_name,
        }
        history = fit(model, *samplers, settings, seed=0, on_progress=on_progress, **options)
        return [point["loss"] for point in history.curve]

    def interrupt(curve):
        if "val_nll" in curve[-1]:
            raise InterruptedError

    with suppress(InterruptedError):
        get_losses("resumed", interrupt)
    assert (tmp_path / "resumed").exists()
    assert get_losses("resumed") == pytest.approx(get_losses("uninterrupted"), rel=0.005)


@pytest.mark.parametrize("name", CATALOG)
def test_trial_records_gpu_name_and_scores_match_cpu(name, glyphs, tmp_path):
    data = Dataset.open(glyphs)
    trial = Trial(
        experiment="glyphs",
        recipe=resolve_recipe(name, shape=data.shape, levels=2, shots=2, **REDUCED_SETTINGS.get(name, {})),
        shots=2,
        seed=0,
        train=TrainingConfig(steps=30, batch_size=8, validations=2),
        dataset="glyphs",
        data_fingerprint=data.metadata.fingerprint,
        code_fingerprint="",
    )
    record = run_trial(trial, data, tmp_path, commit="")
    assert record.machine["device"] == torch.cuda.get_device_name()
    on_cpu = evaluate_model(load(tmp_path / WEIGHTS_FILE), EpisodeSampler(data, "test", 2, Task())).nll.mean()
    assert record.scores[2].test_nll == pytest.approx(on_cpu, rel=1e-4)
    assert on_cpu < 0.6  # An untrained model scores about ln 2.
