"""ConvDRAW and VMA, on images small enough to enumerate."""

from itertools import product

import pytest
import torch
from small_models import build_random_model

from pixelshot.models import checks
from pixelshot.models.latent import Gaussian

IMAGES = torch.tensor(list(product([0, 1], repeat=6)), dtype=torch.uint8).view(64, 1, 2, 3)


@pytest.fixture(params=["convdraw", "vma"], scope="module")
def trained_model(request):
    """A model trained on constant images, so that its latents are informative and its ELBO is loose."""
    model = build_random_model(request.param, (1, 2, 3), latents=2, shots=2, importance_samples=1000).float()
    episodes = checks.sample_random_episodes(model, 1)._replace(images=IMAGES[[0, -1]].repeat(32, 1, 1, 1))
    episodes.support[:, 1] = episodes.support[:, 0]  # Otherwise VMA's address could replace its latent.
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        model.loss(episodes).backward()
        optimizer.step()
    return model.requires_grad_(False), episodes.support


@pytest.fixture(scope="module")
def log_probs(trained_model):
    model, support = trained_model
    return model.log_prob(IMAGES, support)


def test_estimates_sum_to_one_and_match_sample_frequencies(trained_model, log_probs):
    model, support = trained_model
    probabilities = log_probs.exp()
    assert probabilities.sum() == pytest.approx(1, abs=0.1)
    assert probabilities[[0, -1]].sum() > 0.4  # Independent pixels would give these two images 1/32.

    samples = model.sample(4000, support, seed=0)
    frequencies = (samples[:, None] == IMAGES).flatten(2).all(2).float().mean(0)
    torch.testing.assert_close(frequencies, probabilities, atol=0.04, rtol=0)


def test_elbo_is_below_importance_weighted_bound(trained_model, log_probs):
    model, support = trained_model
    assert model.is_bound
    assert model.build_other_estimators()["elbo"].log_prob(IMAGES, support).mean() < log_probs.mean() - 0.1
    assert model.importance_samples == 1000


def test_gaussian_matches_torch_distributions():
    torch.manual_seed(0)
    gaussians = [Gaussian(torch.randn(5, 8, dtype=torch.float64)) for _ in range(2)]
    q, p = (torch.distributions.Normal(g.mean, g.deviation) for g in gaussians)
    noise = torch.randn_like(q.mean)
    z = gaussians[0].reparameterise(noise)
    torch.testing.assert_close(
        gaussians[0].compute_log_ratio(gaussians[1], noise), (q.log_prob(z) - p.log_prob(z)).sum(1)
    )
    divergence = torch.distributions.kl_divergence(q, p).sum(1)
    torch.testing.assert_close(gaussians[0].compute_log_ratio(gaussians[1], noise, analytic=True), divergence)


def test_vma_bound_is_invariant_to_duplicate_supports():
    one_shot, eight_shot = (build_random_model("vma", (1, 2, 3), shots=shots) for shots in (1, 8))
    support = IMAGES[[5]]
    torch.testing.assert_close(
        one_shot.log_prob(IMAGES, support), eight_shot.log_prob(IMAGES, support.repeat(8, 1, 1, 1))
    )


def test_vma_uses_analytic_kl_only_in_training():
    model = build_random_model("vma", (1, 2, 3), shots=4).requires_grad_(False)
    model.expand[0].weight.zero_()  # The decoder ignores z, so the noise affects only the divergence.
    context = model.condition(IMAGES[None, 1:5], None)
    noises = torch.randn(2, len(IMAGES), *model.noise_shape, generator=torch.Generator().manual_seed(0))
    training_weights, scoring_weights = (
        [model.compute_log_weight(IMAGES, context, noise.double(), training) for noise in noises]
        for training in (True, False)
    )
    torch.testing.assert_close(*training_weights)
    assert not torch.allclose(*scoring_weights)


def test_vma_free_nats_mask_prior_gradient_and_preserve_scores():
    baseline, with_free_nats = (
        build_random_model("vma", (1, 2, 3), shots=2, free_nats=nats) for nats in (0, 1000)
    )
    episodes = checks.sample_random_episodes(baseline, 8)
    torch.testing.assert_close(with_free_nats(episodes), baseline(episodes))
    for model in (baseline, with_free_nats):
        model.loss(episodes).backward()
    assert baseline.prior[-1].weight.grad.any()
    assert not with_free_nats.prior[-1].weight.grad.any()


def test_convdraw_penalty_reverses_support_code_saturation():
    model = build_random_model("convdraw", (1, 4, 4), shots=8).float()
    episodes = checks.sample_random_episodes(model, 8)
    output_layer = model.support_encoder[-1]
    output_layer.bias.data.fill_(20)
    assert (model.condition(episodes.support, None)[0] == 1).all()
    optimizer = torch.optim.SGD([output_layer.bias], lr=0.4 * len(output_layer.bias))
    for _ in range(5):
        optimizer.zero_grad()
        model.loss(episodes).backward()
        optimizer.step()
    assert model.condition(episodes.support, None)[0].mean() < 0.999
