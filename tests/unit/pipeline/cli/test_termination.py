"""Temporary files and error output when a command exits or is terminated."""

import os
import signal

import numpy as np
import pytest
from PIL import Image
from project import Project, read_until

TRAIN_COMMAND = "pixelshot train classes --out model.safetensors --kind photos --size 8 --shots 1"


@pytest.fixture
def project(tmp_path, glyphs):
    project, generator = Project(tmp_path, glyphs), np.random.default_rng(0)
    for class_index, image_index in np.ndindex(3, 3):
        (directory := project.root / "classes" / str(class_index)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(
            directory / f"{image_index}.png"
        )
    (tmp_path / "tmp").mkdir()
    project.environment["TMPDIR"] = str(tmp_path / "tmp")
    return project


def test_successful_command_prints_no_leak_report(project):
    assert "nanobind" not in project.run(*TRAIN_COMMAND.split(), "--steps", "1", fork=False)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_termination_signal_removes_temporary_images(project, tmp_path, signal_number):
    # A child would inherit SIG_IGN from nohup.
    previous_handler = signal.signal(signal_number, signal.SIG_DFL)
    with project.start(*TRAIN_COMMAND.split(), "--minutes", "2") as process:
        signal.signal(signal_number, previous_handler)
        read_until(process, "model.safetensors: ")
        assert list((tmp_path / "tmp").rglob("images.npy"))
        os.kill(process.pid, signal_number)
        output = process.stdout.read()
    assert process.returncode == 128 + signal_number, output
    assert list((tmp_path / "tmp").rglob("images.npy")) == []
