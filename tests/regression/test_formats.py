"""Files from an earlier release load with unchanged values. Never regenerate the fixtures."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from pixelshot.models import build, checks, load
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.datasets.episodes import EpisodeSampler
from pixelshot.pipeline.datasets.storage import SPLITS, Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.tracking.entries import read_entries
from pixelshot.pipeline.tracking.tracker import Tracker
from pixelshot.pipeline.training import checkpoints
from pixelshot.pipeline.training.evaluation import evaluate_model
from pixelshot.pipeline.training.optimizers import Optimizer
from pixelshot.pipeline.training.record import Record, read_curve, read_records
from pixelshot.pipeline.training.trial import train_trial

V1 = Path(__file__).parent / "formats" / "v1"
# Values that release 0.1.0 read from project.tar.xz: a demo project at /project, with prepared data, a
# finished trial (seed 0) and its MLflow run, and a trial that was interrupted at step 4 of 8 (seed 1).
EXPECTED = json.loads((V1 / "project.json").read_text())


@pytest.fixture
def params(tmp_path):
    shutil.unpack_archive(V1 / "project.tar.xz", tmp_path, filter="data")
    return load_params(tmp_path / "params.yaml")


@pytest.fixture
def dataset(params):
    return Dataset.open(params.paths.get_dataset_directory("omniglot"))


@pytest.fixture
def checkpoint(params):
    [path] = params.paths.store.glob("*seed1*/checkpoint.pt")
    return path


@pytest.fixture
def interrupted_trial(params):
    [record] = read_records(params.paths.store).values()
    return record.trial.model_copy(update={"seed": 1})


@pytest.mark.parametrize(("name", "expected"), json.loads((V1 / "log_probs.json").read_text()).items())
def test_v1_weights_reproduce_stored_scores(name, expected):
    model = load(V1 / f"{name}.safetensors")
    images, support, label = checks.sample_random_episodes(model, 2)
    assert model.log_prob(images, support, label=label).tolist() == pytest.approx(expected, rel=1e-4)


def test_v1_record_loads_all_fields():
    stored_record = json.loads((V1 / "record.json").read_text())
    assert Record.read(V1).model_dump(mode="json", exclude_unset=True) == stored_record


def test_v1_dataset_loads_all_fields(params, dataset):
    stored_metadata = json.loads((params.paths.get_dataset_directory("omniglot") / "card.json").read_text())
    assert dataset.metadata.model_dump(mode="json", exclude_unset=True) == stored_metadata
    for split in SPLITS:
        storage = getattr(dataset, split)
        checksums = {
            field: hashlib.sha256(getattr(storage, field).tobytes()).hexdigest()[:16]
            for field in ("images", "digests", "offsets", "originals")
        }
        assert {"names": storage.names} | checksums == EXPECTED["splits"][split]


def test_v1_trial_directory_reproduces_stored_scores(params, dataset):
    [(directory, record)] = read_records(params.paths.store).items()
    stored_record = json.loads((directory / "record.json").read_text())
    assert record.model_dump(mode="json", exclude_unset=True) == stored_record
    curve = read_curve(directory)
    assert ([point["step"] for point in curve], curve[-1]["val_nll"]) == ([2, 4, 6, 8], 0.2789)
    assert np.load(directory / "snapshots.npy").shape == (4, 1, 1, 26, 26)

    model, scores = load(directory / "model.safetensors"), pd.read_csv(directory / "scores.csv")
    for shots in (1, 2):
        actual = evaluate_model(model, EpisodeSampler(dataset, "test", shots, record.trial.task)).nll
        expected = scores[(scores.split == "test") & (scores.shots == shots)].nll
        assert actual.tolist() == pytest.approx(expected.tolist(), rel=1e-4)
        assert actual.mean() == pytest.approx(record.scores[shots].test_nll, rel=1e-4)


def test_v1_checkpoint_migrates_weights_and_best_weights(checkpoint, interrupted_trial):
    state = torch.load(checkpoint, weights_only=True)
    model = build(**interrupted_trial.recipe)
    history = checkpoints.restore_checkpoint(checkpoint, model, Optimizer(model, interrupted_trial.train))
    for actual, expected in [
        (model.state_dict(), state["model"]),
        (history["best_weights"], state["history"]["best_weights"]),
    ]:
        expected["shot_count_embedding"] = expected.pop("plenty")
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_restore_rejects_newer_checkpoint_version(checkpoint, interrupted_trial):
    version = checkpoints.FORMAT_VERSION + 1
    torch.save(torch.load(checkpoint, weights_only=True) | {"version": version}, checkpoint)
    model = build(**interrupted_trial.recipe)
    with pytest.raises(PipelineError, match=f"format version {version}"):
        checkpoints.restore_checkpoint(checkpoint, model, Optimizer(model, interrupted_trial.train))


def test_v1_checkpoint_resumes_to_stored_result(checkpoint, interrupted_trial, dataset):
    _, history = train_trial(
        interrupted_trial, dataset, checkpoint.parent, use_gpu=False, on_progress=lambda curve: None
    )
    # A run that restarted from step 0 would have other timings.
    seconds = [point["seconds"] for point in history.curve[:2]]
    assert seconds == pytest.approx(EXPECTED["resumed_seconds"], rel=1e-5)
    val_nlls = [point["val_nll"] for point in history.curve]
    assert val_nlls == pytest.approx(EXPECTED["resumed_val_nll"], rel=1e-4)
    assert len(history.snapshots) == 4


def test_v1_mlflow_store_loads_and_sync_adds_no_duplicate(params, dataset):
    tracker = Tracker(params.paths, params.tracking)
    tracker.sync_runs(read_entries(params.paths.store))
    [run], expected = tracker.search_runs(), EXPECTED["mlflow"]
    assert run.info.run_id == expected["run_id"]
    for field in ("params", "metrics", "tags"):
        assert getattr(run.data, field).items() >= expected[field].items()
    [directory] = read_records(params.paths.store)
    history = tracker.client.get_metric_history(run.info.run_id, "curve/val_nll")
    assert [metric.value for metric in history] == [point["val_nll"] for point in read_curve(directory)]

    from mlflow.pyfunc import load_model  # After pixelshot.pipeline.tracking, which disables its telemetry.

    samples = tracker.client.download_artifacts(run.info.run_id, "samples.png")
    assert np.array_equal(Image.open(samples), Image.open(directory / "samples.png"))
    sampler = EpisodeSampler(dataset, "test", 2, Record.read(directory).trial.task)
    images, support, _ = sampler.get_episodes(sampler.targets)
    model = load_model(f"{run.info.artifact_uri}/model")
    scores = model.predict({"images": images.numpy(), "support": support.numpy()})
    assert scores.nats_per_dim.mean() == pytest.approx(expected["metrics"]["test_nll"], rel=1e-4)
