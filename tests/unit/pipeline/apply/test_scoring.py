"""`score` and `classify`, through the Python API and the command line."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from drawings import make_drawing
from PIL import Image

from pixelshot.models import load
from pixelshot.pipeline.apply import Caveat, PipelineError, Score, classify, score

pytestmark = pytest.mark.usefixtures("image_workspace")


def test_score_prints_model_nll(run_cli, pool_images):
    exit_code, (header, *rows), stderr = run_cli("score queries --support sets/a")
    assert (exit_code, header, stderr) == (0, ["path", "nll", "nats_per_dim", "bits_per_dim"], "")
    assert [Path(row[0]) for row in rows] == [Path("queries/0.png"), Path("queries/1.png")]
    nll = -load("omniglot").log_prob(pool_images(0, 1), pool_images(2, 3)).detach().numpy()[:, None]
    expected = nll / [1, 676, 676 * math.log(2)]
    np.testing.assert_allclose(np.array(rows)[:, 1:].astype(float), expected, rtol=1e-6)


def test_score_flags_duplicate_of_support_image():
    make_drawing(3).save("copy.bmp")
    with pytest.warns(Caveat, match=r"copy.bmp has the same pixels as support image sets.a.1.png"):
        scores = score(["queries/0.png", "copy.bmp"], "sets/a")
    assert all(isinstance(row, Score) for row in scores)
    assert [row.among_supports for row in scores] == [False, True]


def test_score_warns_if_nll_is_a_bound(run_cli):
    exit_code, rows, stderr = run_cli("score queries --support sets/a --model models/vma.safetensors")
    assert (exit_code, len(rows), stderr.count("\n")) == (0, 3, 1)
    assert stderr.startswith("warning: this model has no exact NLL")


def test_score_passes_label_to_model(pool_images):
    scores = score("queries", "sets/a", model="models/labelled.safetensors", label=2)
    expected = -load("models/labelled.safetensors").log_prob(pool_images(0, 1), pool_images(2, 3), label=2)
    assert [row.nll for row in scores] == pytest.approx(expected.tolist())


def test_preprocessed_images_reproduce_score():
    make_drawing(0).resize((400, 300)).save("large.png")
    original_scores = score("large.png", "sets/a", seen="seen")
    assert Image.open("seen/images/large.png").size == (26, 26)
    assert score("seen/images", "seen/support")[0].nll == original_scores[0].nll


def test_nll_map_correlates_with_per_pixel_nll(pool_images):
    score("queries/0.png", "sets/a", maps="maps")
    nll_map = np.asarray(Image.open("maps/0.png").resize((26, 26), Image.Resampling.NEAREST)).astype(int)
    expected = load("omniglot").surprise(pool_images(0), pool_images(2, 3))[0].detach()
    red_excess = nll_map[..., 0] - nll_map[..., 1]
    assert np.corrcoef(red_excess.ravel(), expected.ravel())[0, 1] > 0.99


def test_nll_maps_of_same_stem_have_distinct_paths():
    make_drawing(6).save("queries/0.bmp")
    score(["queries", "sets/b/0.png"], "sets/a", maps="maps")
    map_paths = {path.relative_to("maps").as_posix() for path in Path("maps").rglob("*.png")}
    assert map_paths == {"queries/0.bmp.png", "queries/0.png", "queries/1.png", "sets/b/0.png"}


def test_classify_returns_softmax_of_log_likelihoods(run_cli):
    nlls = torch.tensor([score("queries/0.png", directory)[0].nll for directory in ("sets/a", "sets/b")])
    probabilities, best_index = (-nlls).softmax(0).tolist(), int(nlls.argmin())
    _, (header, row), _ = run_cli("classify queries/0.png --support sets/a --support sets/b")
    assert (header, row[1]) == (["path", "class", "probability", "p(a)", "p(b)"], "ab"[best_index])
    assert list(map(float, row[2:])) == pytest.approx([probabilities[best_index], *probabilities], rel=1e-4)
    for ignored_directory in (".cache", "__MACOSX", "a/notes"):
        Path("sets", ignored_directory).mkdir()
    assert classify("queries", "sets") == classify("queries", ["sets/a", "sets/b"])


def test_classify_uses_paths_if_class_names_collide():
    shutil.copytree("sets/b", "other/a")
    [result] = classify("queries/0.png", ["sets/a", "other/a"])
    assert list(map(Path, result.probabilities)) == [Path("sets/a"), Path("other/a")]


def test_commands_pass_orders_to_model(run_cli, pool_images):
    mixture = load("omniglot", orders=3)
    expected = -mixture.log_prob(pool_images(0), pool_images(2, 3)).item()
    _, (_, row), _ = run_cli("score queries/0.png --support sets/a --orders 3")
    assert float(row[1]) == pytest.approx(expected, rel=1e-6)
    _, (_, row), _ = run_cli("classify queries/0.png --support sets --orders 3")
    (result,) = classify("queries/0.png", "sets", model=mixture)
    assert list(map(float, row[3:])) == pytest.approx(list(result.probabilities.values()), rel=1e-6, abs=0)
    run_cli("sample --support sets/a --count 4 --orders 3 --out mixed")
    expected_ink = mixture.sample(4, pool_images(2, 3), seed=0)[:, 0].bool()
    actual_ink = [np.asarray(Image.open(path).convert("L")) == 0 for path in sorted(Path("mixed").iterdir())]
    np.testing.assert_array_equal(actual_ink, expected_ink)


def test_maps_reject_mixture_of_orders():
    with pytest.raises(PipelineError, match="a mixture of 8 scan orders has no per-pixel probabilities"):
        score("queries", "sets/a", orders=8, maps="maps")
