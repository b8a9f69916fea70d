"""Model selection and the time limit of the training loop."""

from types import SimpleNamespace

import pytest

from pixelshot.models import load
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.training.evaluation import evaluate_model
from pixelshot.pipeline.training.optimizers import Optimizer
from pixelshot.pipeline.training.record import WEIGHTS_FILE, read_curve


def test_fit_keeps_weights_with_lowest_validation_nll(run_small_trial, glyphs, tmp_path):
    record = run_small_trial(tmp_path, learning_rate=1.0, schedule="constant", validations=20)
    nll_by_step = {point["step"]: point["val_nll"] for point in read_curve(tmp_path)}
    assert record.best_step == min(nll_by_step, key=nll_by_step.get) < 40
    sampler = EpisodeSampler(Dataset.open(glyphs), "val", 2, Task())
    assert evaluate_model(load(tmp_path / WEIGHTS_FILE), sampler).nll.mean() == pytest.approx(
        min(nll_by_step.values()), rel=1e-4
    )


def test_time_limit_ends_run_and_drives_schedule(run_small_trial, tmp_path, monkeypatch):
    learning_rates, original_method = [], Optimizer.set_learning_rate

    def record_learning_rate(optimizer, progress):
        original_method(optimizer, progress)
        learning_rates.append(float(optimizer.learning_rate))

    clock = SimpleNamespace(process_time=float, perf_counter=lambda: len(learning_rates))  # 1 s per step.
    monkeypatch.setattr("pixelshot.pipeline.training.loop.time", clock)
    monkeypatch.setattr(Optimizer, "set_learning_rate", record_learning_rate)
    run_small_trial(tmp_path, steps=10**6, minutes=20 / 60)
    assert [point["step"] for point in read_curve(tmp_path) if "val_nll" in point] == [10, 20]
    assert learning_rates[1:] == pytest.approx([0.02 * (1 - step / 20) for step in range(1, 20)])
