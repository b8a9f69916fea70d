"""A directory of classes, as a dataset source and as the input of `train`."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from drawings import INK_PREPROCESSING, make_drawing, make_photos, save_images

from pixelshot.models import load, save
from pixelshot.pipeline.apply import Caveat, PipelineError, sample, score, train, training
from pixelshot.pipeline.datasets.sources.directory import DirectorySource
from pixelshot.pipeline.datasets.sources.omniglot import pool_drawings
from pixelshot.pipeline.imaging.readers import DrawingReader
from pixelshot.pipeline.training.progress import TrialProgress

FINE_TUNING_OPTIONS = {"start": "start.safetensors", "steps": 8, "batch_size": 4}


@pytest.fixture(scope="module")
def training_template(workspace_template, tmp_path_factory):
    """Four classes of three drawings, and untrained weights to fine-tune. Read-only."""
    directory = tmp_path_factory.mktemp("training")
    for i, name in enumerate(["a", "b b", "é", "deep/er"]):
        save_images(map(make_drawing, range(3 * i, 3 * i + 3)), directory / "classes" / name)
    shutil.copy(workspace_template / "models/omniglot.safetensors", directory / "start.safetensors")
    return directory


@pytest.fixture(autouse=True)
def training_workspace(training_template, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(training_template, tmp_path, dirs_exist_ok=True))


@pytest.fixture(scope="module")
def checkpoint_path(training_template, tmp_path_factory):
    """The checkpoint of a FINE_TUNING_OPTIONS run that was interrupted at step 4."""

    def interrupt_run(progress, run, point):
        if point["step"] == 4:
            raise KeyboardInterrupt

    directory = tmp_path_factory.mktemp("interrupted")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shutil.copytree(training_template, directory, dirs_exist_ok=True))
        patch.setattr(TrialProgress, "update_run", interrupt_run)
        with pytest.raises(KeyboardInterrupt):
            train("classes", "out.safetensors", **FINE_TUNING_OPTIONS)
    [path] = directory.glob("*.checkpoint")
    return path


def have_equal_weights(first_path, second_path):
    return all(map(torch.equal, load(first_path).parameters(), load(second_path).parameters()))


def test_directory_source_splits_by_class(tmp_path):
    save_images([make_drawing(99)], Path("classes/single"))
    dataset = DirectorySource(source="folders", path="classes").prepare_dataset(tmp_path, tmp_path / "sets")
    assert (dataset.metadata.preprocessing, dataset.shape) == (INK_PREPROCESSING, (1, 26, 26))
    class_names = dataset.train.names + dataset.val.names + dataset.test.names
    assert sorted(class_names) == ["a", "b b", "deep/er", "single", "é"]
    assert (len(dataset.train), len(dataset.val), len(dataset.test)) == (7, 3, 3)
    assert np.array_equal(
        [pool_drawings(original) for original in dataset.train.originals], dataset.train.images[:, 0]
    )


@pytest.mark.parametrize("test_directory", ["Test/a", "Test"])
def test_train_excludes_test_images_and_their_duplicates(test_directory, monkeypatch, pool_images):
    shutil.copytree("classes", "split/Train")
    save_images(map(make_drawing, [20, 21]), Path("split/valid/a"))
    save_images(map(make_drawing, [0, 30]), Path("split", test_directory))  # Seed 0 duplicates Train/a/0.png.
    trained_images, fit = [], training.fit

    def record_fit(model, sampler, *arguments, **options):
        images = sampler.get_episodes(np.flatnonzero(sampler.is_usable)).images
        trained_images.extend(image.tobytes() for image in images.numpy())
        return fit(model, sampler, *arguments, **options)

    monkeypatch.setattr(training, "fit", record_fit)
    with pytest.warns(Caveat, match="1 of the 1 val concepts also have training images"):
        assert train("split", "out.safetensors", **FINE_TUNING_OPTIONS).held_out == ["a"]
    expected = [image.tobytes() for image in pool_images(*range(1, 12)).numpy()]
    assert sorted(trained_images) == sorted(expected)


@pytest.mark.parametrize("name", ["empty", "deep/empty"])
def test_train_rejects_class_without_images(name):
    Path("classes/a/notes").mkdir()
    Path("classes", name).mkdir()
    with pytest.raises(PipelineError, match=f"classes/{name} contains no PNG"):
        train("classes", "out.safetensors", **FINE_TUNING_OPTIONS)


@pytest.mark.parametrize(
    ("kind", "size", "expected_batch_size"),
    [("drawings", None, 4), ("photos", None, 4), ("photos", 128, 1), ("drawings", 256, 1)],
)
def test_default_batch_size_respects_pixel_limit(kind, size, expected_batch_size, monkeypatch):
    def raise_batch_size(model, dataset, run, *_):
        raise InterruptedError(f"{run.train.batch_size} episodes")

    monkeypatch.setattr(training, "_fit_model", raise_batch_size)
    # Stub `read_ink` to make the test faster.
    monkeypatch.setattr(DrawingReader, "read_ink", lambda reader, _: np.ones(reader.shape[1:], bool))
    with pytest.raises(PipelineError, match=f"^{expected_batch_size} episodes"):
        train("classes", "out.safetensors", kind=kind, size=size)


def test_fine_tuning_lowers_nll_and_reports_nll_of_saved_weights(capsys):
    result = train("classes", "[red]out.safetensors", **FINE_TUNING_OPTIONS)
    [name] = result.held_out
    files = sorted(Path("classes", name).iterdir())

    def compute_mean_nll(model):
        scores = [score(file, set(files) - {file}, model=model)[0] for file in files]
        return np.mean([row.nats_per_dim for row in scores])

    # The tolerance allows for this model's dependence on the order of the support images.
    assert result.val_nll == pytest.approx(compute_mean_nll("[red]out.safetensors"), abs=0.003)
    assert result.val_nll < compute_mean_nll("start.safetensors") - 0.02
    assert "[red]out.safetensors: step 8/8" in capsys.readouterr().out
    assert not list(Path().glob("*.checkpoint"))


def test_fine_tuning_saves_initial_weights_if_nll_increases():
    with pytest.warns(Caveat, match="did not lower the validation NLL"):
        train("classes", "out.safetensors", **FINE_TUNING_OPTIONS | {"steps": 1, "learning_rate": 5.0})
    assert have_equal_weights("out.safetensors", "start.safetensors")


def test_new_photo_model_stops_at_time_limit_and_samples_in_colour():
    for i, name in enumerate("abc"):
        save_images(make_photos(9)[3 * i : 3 * i + 3], Path("photos", name))
    result = train("photos", "new/out.safetensors", size=6, minutes=1e-9)
    assert (result.steps, result.model.preprocessing) == (1, {"kind": "photo", "size": 6})
    assert result.model.recipe["name"] == "context"
    assert sample("photos/a", count=2, model="new/out.safetensors").shape == (2, 3, 6, 6)


def test_resumed_run_matches_uninterrupted_run(checkpoint_path, capsys):
    train("classes", "uninterrupted.safetensors", **FINE_TUNING_OPTIONS)
    shutil.copy(checkpoint_path, ".")
    capsys.readouterr()
    train("classes", "out.safetensors", **FINE_TUNING_OPTIONS)
    stdout = capsys.readouterr().out
    assert ("step 4/8" in stdout, "step 6/8" in stdout) == (False, True)
    assert have_equal_weights("out.safetensors", "uninterrupted.safetensors")


@pytest.mark.parametrize("change", ["data", "weights", "settings"])
def test_train_ignores_checkpoint_of_different_run(change, checkpoint_path, capsys):
    shutil.copy(checkpoint_path, ".")
    if change == "data":
        make_drawing(99).save("classes/a/0.png")
    elif change == "weights":
        model = load("start.safetensors")
        model.skips.bias.data += 0.1
        save(model, "start.safetensors")
    capsys.readouterr()
    train(
        "classes",
        "out.safetensors",
        **FINE_TUNING_OPTIONS,
        learning_rate=0.003 if change == "settings" else None,
    )
    stdout = capsys.readouterr().out
    assert "starting from step 0" in stdout
    assert "step 2/8" in stdout


@pytest.mark.parametrize(
    ("directory", "out", "options", "expected_message"),
    [
        ("absent", "out.safetensors", {}, "absent is not a directory"),
        ("classes/a", "out.safetensors", {}, "must have a subdirectory for each class"),
        ("classes/deep", "out.safetensors", {}, "at least 2 subdirectories"),
        ("classes", "start.safetensors", {}, "exists"),
        ("classes", "start.safetensors", FINE_TUNING_OPTIONS | {"overwrite": True}, "one of the inputs"),
        ("classes", "directory.safetensors", {"overwrite": True}, "not a regular file"),
        ("classes", "models/", {}, "must end in .safetensors"),
        ("classes", "omniglot", {}, "must end in .safetensors"),
        ("classes", "out.safetensors", {"kind": "photo"}, "one of auto, drawings, photos, not 'photo'"),
        ("classes", "out.safetensors", {"size": 128, "shots": 64}, "600,000 pixels per step.*--shots"),
        (
            "classes",
            "out.safetensors",
            FINE_TUNING_OPTIONS | {"batch_size": 296},
            "have 600,288; lower --batch-size",
        ),
        ("classes", "out.safetensors", FINE_TUNING_OPTIONS | {"size": 8}, "--from .* determines"),
        (
            "classes",
            "out.safetensors",
            FINE_TUNING_OPTIONS | {"minutes": 0},
            "minutes: Input should be greater than 0",
        ),
        ("classes", "out.safetensors", {"model": "unknown"}, "no model called 'unknown'"),
        ("classes", "out.safetensors", {"shots": 65}, "shots must be from 0 to 64"),
        ("mixed", "out.safetensors", FINE_TUNING_OPTIONS, "photo.png looks like a photo"),
    ],
)
def test_train_rejects_invalid_arguments(directory, out, options, expected_message):
    shutil.copytree("classes", "mixed")
    Path("directory.safetensors").mkdir()
    make_photos(1)[0].save("mixed/a/photo.png")
    with pytest.raises(PipelineError, match=expected_message):
        train(directory, out, **options)
