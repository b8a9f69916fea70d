"""Resuming an interrupted trial from its checkpoint."""

import os
import shutil

import pytest
import torch

from pixelshot.models import load
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.training.record import WEIGHTS_FILE, Record


def interrupt_at_step_30(curve):
    """The last checkpoint is then that of the validation at step 20."""
    if curve[-1]["step"] == 30:
        raise KeyboardInterrupt


@pytest.fixture(scope="module", params=["muon", "rmsprop"])
def interrupted_trial(request, run_small_trial, tmp_path_factory):
    """The read-only directory of an interrupted trial, and its settings."""
    directory = tmp_path_factory.mktemp("interrupted")
    settings = {"optimizer": request.param, "augment": True, "batch_size": 2}
    with pytest.raises(KeyboardInterrupt):
        run_small_trial(directory, interrupt_at_step_30, **settings)
    return directory, settings


def test_resumed_trial_matches_uninterrupted_trial(interrupted_trial, run_small_trial, tmp_path):
    directory, settings = interrupted_trial
    assert not Record.exists(directory)
    run_small_trial(tmp_path / "uninterrupted", **settings)
    shutil.copytree(directory, tmp_path / "resumed")
    steps = []
    run_small_trial(tmp_path / "resumed", lambda curve: steps.append(curve[-1]["step"]), **settings)

    assert steps == [30, 40]
    expected_weights, resumed_weights = (
        load(tmp_path / name / WEIGHTS_FILE).state_dict() for name in ("uninterrupted", "resumed")
    )
    torch.testing.assert_close(resumed_weights, expected_weights, rtol=0, atol=0)


@pytest.mark.parametrize("byte_count", [0, 10, 5000])
def test_restore_rejects_truncated_checkpoint(byte_count, interrupted_trial, run_small_trial, tmp_path):
    directory, settings = interrupted_trial
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    os.truncate(tmp_path / "checkpoint.pt", byte_count)
    with pytest.raises(PipelineError, match=r"checkpoint\.pt is damaged; delete it"):
        run_small_trial(tmp_path, **settings)
