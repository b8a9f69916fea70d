"""`sample` and `complete`, through the Python API and the command line."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from pixelshot.models import load
from pixelshot.pipeline.apply import PipelineError, complete, sample, score

pytestmark = pytest.mark.usefixtures("image_workspace")


def test_sample_matches_model_and_round_trips_through_files(pool_images):
    images = sample("sets/a", count=3, seed=5, temperature=0.7, out="at-0.7")
    model = load("omniglot")
    assert torch.equal(images, model.sample(3, pool_images(2, 3), seed=5, temperature=0.7))
    expected = -model.log_prob(images, pool_images(2, 3))
    assert [row.nll for row in score("at-0.7", "sets/a")] == pytest.approx(expected.tolist())


def test_contact_sheet_shows_support_set_above_samples(run_cli, pool_images):
    assert run_cli("sample --support sets/a --count 3 --seed 1")[0] == 0
    is_black = np.asarray(Image.open("samples.png").convert("L"))[::3, ::3] == 0
    assert np.array_equal(is_black[1:27, 28:54], pool_images(3)[0, 0])
    assert np.array_equal(is_black[-27:-1, -27:-1], sample("sets/a", count=3, seed=1)[2, 0])


def test_sample_replaces_output_only_with_overwrite():
    sample("sets/a", count=1, out="sheet.png")
    original_content = Path("sheet.png").read_bytes()
    with pytest.raises(PipelineError, match="exists"):
        sample("sets/a", count=1, seed=1, out="sheet.png")
    sample("sets/a", count=1, seed=1, out="sheet.png", overwrite=True)
    assert Path("sheet.png").read_bytes() != original_content


def test_complete_keeps_top_rows_and_samples_remaining_rows(run_cli, pool_images):
    images = complete("queries/0.png", "sets/a", count=2)
    assert torch.equal(images[:, :, :13], pool_images(0, 0)[:, :, :13])
    assert not torch.equal(images[0, :, 13], images[1, :, 13])
    assert run_cli("complete queries/0.png --support sets/a --rows 20 --count 1 --out completions")[0] == 0
    assert np.array_equal(
        np.asarray(Image.open("completions/completion-1.png"))[:20] == 0, pool_images(0)[0, 0, :20]
    )
