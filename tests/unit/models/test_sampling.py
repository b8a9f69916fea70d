"""Temperature, completion and per-pixel surprise."""

import pytest
import torch
from small_models import build_random_model
from torch import nn

from pixelshot.models import CATALOG, AutoregressiveModel, DensityModel, checks
from pixelshot.models.base import Episodes, SamplingInputs, choose_level

RASTER = ["gated", "attention", "attention-meta", "context"]


@pytest.mark.parametrize("name", [*RASTER, "multiscale"])
@torch.no_grad()
def test_fast_sampler_matches_naive_sampler_with_temperature_and_fixed_levels(name):
    model = build_random_model(name, (3, 4, 3), levels=5)
    images, support, _ = checks.sample_random_episodes(model, 3)
    noise, mask_noise = torch.rand(2, *images.shape)
    inputs = SamplingInputs(noise, 0.6, images.long().where(mask_noise < 0.3, -1))
    assert torch.equal(
        model.run_sampler(inputs, support, None),
        AutoregressiveModel.run_sampler(model, inputs, support, None),
    )


def test_temperature_divides_log_probabilities():
    model = build_random_model("gated", (1, 1, 1), levels=3, layers=2)
    log_probs = model.log_prob(torch.arange(3).byte().view(3, 1, 1, 1))
    frequencies = model.sample(8000, seed=0, temperature=0.4).flatten().bincount() / 8000
    torch.testing.assert_close(frequencies, (log_probs / 0.4).softmax(0).float(), atol=0.02, rtol=0)
    assert (frequencies - log_probs.exp()).abs().max() > 0.05


@pytest.mark.parametrize("name", CATALOG)
def test_zero_temperature_is_independent_of_seed(name):
    model = build_random_model(name)
    support = checks.sample_random_episodes(model, 1).support
    # `vma` selects a support image at random, so make them identical.
    support = None if support is None else support[:, :1].expand_as(support)
    assert torch.equal(*(model.sample(2, support, seed=seed, temperature=0) for seed in (0, 1)))


@pytest.mark.parametrize("name", RASTER)
def test_complete_reproduces_sample_with_same_seed(name):
    model = build_random_model(name)
    other_images, support, _ = checks.sample_random_episodes(model, 4)
    samples = model.sample(4, support, seed=1)
    prefixes = torch.cat([samples[:, :, :2], other_images[:, :, 2:]], dim=2)
    assert torch.equal(model.complete(prefixes, 2, support, seed=1), samples)
    assert torch.equal(model.complete(other_images, 2, support, seed=1)[:, :, :2], other_images[:, :, :2])


def test_complete_and_sample_reject_invalid_arguments():
    model = build_random_model("multiscale")
    images, support, _ = checks.sample_random_episodes(model, 1)
    with pytest.raises(ValueError, match="does not sample the top rows first"):
        model.complete(images, 2, support)
    with pytest.raises(ValueError, match="rows must be from 1 to 5, not 6"):
        model.complete(images, 6, support)
    for temperature in (-1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="temperature must be"):
            model.sample(1, support, temperature=temperature)


@pytest.mark.parametrize("name", ["attention", "multiscale"])
def test_surprise_sums_to_nll(name):
    model = build_random_model(name, (3, 6, 5), levels=4)
    images, support, _ = checks.sample_random_episodes(model, 3)
    surprise = model.surprise(images, support)
    assert surprise.shape == (3, 6, 5)
    torch.testing.assert_close(surprise.sum((1, 2)), -model.log_prob(images, support))


class IndependentBernoulli(AutoregressiveModel):
    """A custom model that does not use `SamplingInputs`."""

    def __init__(self):
        super().__init__((1, 4, 4), 2, range(1))
        self.logits = nn.Parameter(torch.tensor([0.0, 1.0]))

    def conditionals(self, episodes: Episodes):
        return self.logits.log_softmax(0).expand(*episodes.images.shape, 2)

    def pixel_order(self):
        return torch.zeros(self.shape, dtype=torch.long)

    def decode_noise(self, noise, support, label):
        return choose_level(self.logits.log_softmax(0), noise).byte()


class ConstantModel(DensityModel):
    def forward(self, episodes):
        return (episodes.images == 0).flatten(1).all(1).log()

    def generate(self, count, support, label, generator):
        return torch.zeros(count, *self.shape, dtype=torch.uint8)


def test_custom_autoregressive_model_inherits_temperature_and_completion():
    model = IndependentBernoulli()
    assert not model.sample(4, seed=0).all()
    assert model.sample(4, temperature=0).all()
    completed = model.complete(torch.zeros(1, 1, 4, 4, dtype=torch.uint8), 1, temperature=0)
    assert completed.sum(-1).flatten().tolist() == [0, 4, 4, 4]


def test_model_without_generate_tempered_rejects_temperature():
    model = ConstantModel((1, 2, 2), 2, range(1))
    assert not model.sample(2).any()
    with pytest.raises(ValueError, match=r"temperature must be 1 for ConstantModel, not 0\.5"):
        model.sample(2, temperature=0.5)
