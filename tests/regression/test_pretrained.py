"""The pretrained weights in the package."""

import pandas as pd
import pytest
import torch
from repository import ROOT

from pixelshot.models import load
from pixelshot.models.serialization import resolve_weights_path
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.sources.omniglot import Omniglot
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.training.evaluation import evaluate_model

RESULTS = ROOT / "reports/context/results.csv"
PUBLISHED = pd.read_csv(RESULTS).query("experiment == 'omniglot' and entrant == 'context'").set_index("shots")


def test_weights_are_small_and_model_card_has_published_scores():
    weights_path = resolve_weights_path("omniglot")
    assert weights_path.stat().st_size < 5e6
    assert {load("omniglot").parameter_count} == set(PUBLISHED.parameters)
    model_card = weights_path.with_suffix(".md").read_text(encoding="utf-8")
    assert " | ".join(f"{nll:.4f}" for nll in PUBLISHED.test_nll) in model_card


def test_weights_reproduce_published_score_on_omniglot(real_data, tmp_path):
    data = Omniglot(source="omniglot", path=real_data).prepare_dataset(tmp_path, tmp_path / "out")
    scores = evaluate_model(load("omniglot"), EpisodeSampler(data, "test", 1, Task()))
    assert scores.nll.mean() == pytest.approx(PUBLISHED.test_nll[1], rel=1e-4)


@torch.no_grad()
def test_pretrained_model_is_causal(glyphs):
    """Use the full image size and trained weights; the shared checks use small images and random weights."""
    model, sampler = load("omniglot"), EpisodeSampler(Dataset.open(glyphs), "test", 4, Task())
    episodes = sampler.get_episodes(sampler.targets[:1])
    # The result has shape [cuts,1,H,W].
    is_later = (model.pixel_order() >= torch.arange(0, 26 * 26, 17)[:, None, None, None]).byte()
    unchanged, changed = (
        model.conditionals(episodes._replace(images=episodes.images ^ flips))
        for flips in (0 * is_later, is_later)
    )
    differs = (unchanged != changed).any(-1).flatten(1)
    assert (differs.byte().argmax(1) > is_later.flatten(1).argmax(1)).all()


@torch.no_grad()
def test_matching_support_set_scores_higher_on_unseen_glyphs(glyphs):
    model, sampler = load("omniglot"), EpisodeSampler(Dataset.open(glyphs), "test", 4, Task())
    images, support, _ = sampler.get_episodes(sampler.targets)
    assert (model.log_prob(images, support) - model.log_prob(images, support.roll(6, dims=0))).mean() > 5
