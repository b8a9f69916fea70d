import csv
import io
import shutil
import sys

import numpy as np
import pytest
import torch
from drawings import INK_PREPROCESSING, make_drawing, save_images
from small_models import build_small_model

from pixelshot.models import save, serialization
from pixelshot.pipeline.cli import main
from pixelshot.pipeline.datasets.sources.omniglot import pool_drawings

TINY_SETTINGS = {"layers": 2, "planes": 4, "encoder_planes": 4}
MODELS = {
    "omniglot": ("conditional", TINY_SETTINGS),
    "labelled": ("conditional", TINY_SETTINGS | {"classes": 3}),
    "vma": ("vma", {}),
    "multiscale": ("multiscale", {}),
}


@pytest.fixture(scope="session")
def workspace_template(tmp_path_factory):
    """Two queries, two classes of two support images, and untrained 2-shot weights. Read-only."""
    directory = tmp_path_factory.mktemp("workspace")
    for name, seeds in {"queries": (0, 1), "sets/a": (2, 3), "sets/b": (4, 5)}.items():
        save_images(map(make_drawing, seeds), directory / name)
    (directory / "models").mkdir()
    for name, (architecture, settings) in MODELS.items():
        model = build_small_model(architecture, (1, 26, 26), shots=2, **settings)
        model.preprocessing = INK_PREPROCESSING
        save(model, directory / "models" / f"{name}.safetensors")
    return directory


@pytest.fixture
def image_workspace(workspace_template, tmp_path, monkeypatch):
    """Work in a copy of `workspace_template`, whose weights replace the pretrained models."""
    monkeypatch.setattr(serialization, "PRETRAINED_DIRECTORY", workspace_template / "models")
    monkeypatch.chdir(shutil.copytree(workspace_template, tmp_path, dirs_exist_ok=True))


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs a command, and returns its exit code or error message, CSV rows and stderr."""

    def run_command(command, *extra_arguments):
        monkeypatch.setattr(sys, "argv", ["pixelshot", *command.split(), *extra_arguments])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        return exit_info.value.code, list(csv.reader(io.StringIO(stdout, newline=""))), stderr

    return run_command


@pytest.fixture(scope="session")
def pool_images():
    """A function from drawing seeds to their expected preprocessed pixels, uint8 [N,1,26,26]."""

    def pool_by_seed(*seeds):
        images = [pool_drawings(np.packbits(~np.asarray(make_drawing(seed)), axis=-1)) for seed in seeds]
        return torch.from_numpy(np.stack(images))[:, None]

    return pool_by_seed
