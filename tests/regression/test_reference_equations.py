"""The optimised implementations of the papers' models match the reference equations."""

import pytest
import torch
from small_models import build_random_model

from pixelshot.models import checks
from pixelshot.models.layers import gated

import plain

PAPER_MODELS = ["gated", "dense", "conditional", "attention", "dense-attention", "meta", "attention-meta"]
PAPER_MODELS += ["multiscale", "attention-multiscale"]


@pytest.mark.parametrize("name", PAPER_MODELS)
@pytest.mark.parametrize(("shape", "levels"), [((1, 8, 12), 2), ((3, 8, 8), 256)], ids=["binary", "colour"])
@pytest.mark.parametrize("fused", [False, True], ids=["eager", "fused"])
def test_scores_and_gradients_match_reference(name, shape, levels, fused, monkeypatch):
    if fused:
        monkeypatch.setattr(gated, "MIN_FUSED_ELEMENTS", 0)
    model = build_random_model(name, shape, levels, classes=0 if "meta" in name else 3)
    episodes = checks.sample_random_episodes(model, 3)
    actual, expected = model(episodes), plain.compute_log_prob(model, episodes)
    torch.testing.assert_close(actual, expected)
    gradients = (torch.autograd.grad(scores.sum(), [*model.parameters()]) for scores in (actual, expected))
    torch.testing.assert_close(*gradients, rtol=1e-5, atol=1e-5)
