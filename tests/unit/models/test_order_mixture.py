"""The mixture over scan orders is normalised, and its samples match its scores."""

import pytest
import torch
from scipy import stats
from small_models import build_random_model

from pixelshot.models import checks, load, save
from pixelshot.models.order_mixture import OrderMixture, mix_orders
from pixelshot.models.orientations import invert_orientations, orient_images


def test_inverse_orientation_restores_image():
    images, orientations = torch.arange(9).view(1, 3, 3).expand(8, 3, 3), torch.arange(8)
    assert torch.equal(
        orient_images(orient_images(images, orientations), invert_orientations(orientations)), images
    )


@pytest.mark.parametrize("transform_labels", [False, True])
@pytest.mark.parametrize(("shape", "order_count"), [((1, 3, 3), 8), ((1, 3, 3), 3), ((1, 2, 3), 4)])
def test_mixture_probabilities_sum_to_one(shape, order_count, transform_labels):
    model = build_random_model("context", shape, transform_labels=transform_labels)
    checks.check_normalisation(OrderMixture(model, order_count), tolerance=1e-9)


def test_mixture_equals_model_only_with_one_order():
    model = build_random_model("context", (1, 4, 4), transform_labels=True)
    episodes = checks.sample_random_episodes(model, 3)
    torch.testing.assert_close(OrderMixture(model, 1)(episodes), model(episodes))
    assert (model.build_other_estimators()["orders8"](episodes) - model(episodes)).abs().min() > 1e-3


@torch.no_grad()
def test_sample_frequencies_match_probabilities():
    mixture = OrderMixture(build_random_model("context", (1, 2, 2), transform_labels=True), 8)
    support = torch.tensor([[[[1, 0], [0, 0]]], [[[1, 1], [0, 0]]]], dtype=torch.uint8)
    images = torch.cartesian_prod(*[torch.arange(2)] * 4).byte().view(16, 1, 2, 2)
    expected_counts = 8000 * mixture.log_prob(images, support).exp()
    samples = mixture.float().sample(8000, support, seed=0)  # Large float64 batches convolve slowly.
    counts = (samples[:, None] == images).flatten(2).all(2).sum(0)
    assert stats.chisquare(counts, expected_counts).pvalue > 0.001


@pytest.mark.parametrize(("shape", "order_count"), [((1, 3, 3), 0), ((1, 3, 3), 9), ((1, 2, 3), 8)])
def test_mixture_rejects_invalid_order_count(shape, order_count):
    with pytest.raises(ValueError, match=f"orders must be from 1 to .*, not {order_count}"):
        OrderMixture(build_random_model("context", shape), order_count)


@torch.no_grad()
def test_loaded_mixture_averages_probabilities_of_flips_and_rotations():
    model = load("omniglot")
    images = model.sample(3, seed=0)
    views = [view.rot90(turns, (2, 3)) for view in (images, images.flip(3)) for turns in range(4)]
    expected = (
        torch.stack([model.log_prob(view[:2], view[2:]) for view in views]).double().exp().mean(0).log()
    )
    actual = load("omniglot", orders=8).log_prob(images[:2], images[2:])
    torch.testing.assert_close(actual, expected.float())


def test_zero_temperature_samples_mode_of_each_order():
    model = build_random_model("context", (1, 4, 4))
    mode = model.sample(1, temperature=0)
    expected = orient_images(mode, torch.arange(8)).unique(dim=0)
    assert len(expected) > 1
    assert torch.equal(OrderMixture(model, 8).sample(100, seed=0, temperature=0).unique(dim=0), expected)


def test_mixture_cannot_be_saved_or_mixed_again(tmp_path):
    mixture = load("omniglot", orders=2)
    with pytest.raises(ValueError, match="cannot be saved"):
        save(mixture, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match="orders is 4, but the model is already a mixture of 2"):
        mix_orders(mixture, 4)
