"""Properties specific to Context PixelCNN."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from small_models import build_random_model

from pixelshot.models import Episodes, build, checks
from pixelshot.models.base import compute_log_likelihood

FORMATS = {"binary": ((1, 5, 6), 2), "grey": ((1, 4, 4), 256), "colour": ((3, 3, 5), 256)}
parametrize_formats = pytest.mark.parametrize(("shape", "levels"), FORMATS.values(), ids=FORMATS)


def sample_pixels(model, *size):
    return torch.randint(
        model.levels, (*size, *model.shape), generator=torch.Generator().manual_seed(0)
    ).byte()


@parametrize_formats
@given(order=st.integers(2, 20).flatmap(lambda shots: st.permutations(range(shots))))
def test_score_is_invariant_to_support_order(shape, levels, order):
    model = build_random_model("context", shape, levels)
    image, support = sample_pixels(model, 1 + len(order)).split([1, len(order)])
    torch.testing.assert_close(model.log_prob(image, support[order]), model.log_prob(image, support))


@pytest.mark.parametrize("shots", [0, 1, 19, 64])
@pytest.mark.parametrize("levels", [2, 3])
def test_probabilities_sum_to_one_for_any_shot_count(shots, levels):
    model = build_random_model("context", (1, 2, 2), levels)
    images = torch.cartesian_prod(*[torch.arange(levels)] * 4).byte().view(-1, 1, 2, 2)
    support = sample_pixels(model, shots)
    assert model.log_prob(images, support).exp().sum().item() == pytest.approx(1)
    assert model.sample(2, support).shape == (2, 1, 2, 2)


def test_every_support_image_affects_score():
    model = build_random_model("context")
    pixels = sample_pixels(model, 21)
    scores = [model.log_prob(pixels[:1], pixels[1 : 1 + shots]).item() for shots in range(20)]
    assert len(set(scores)) == 20


@parametrize_formats
@pytest.mark.parametrize("name", ["context", "context-fine", "context-no-attention"])
def test_loss_scores_each_image_given_earlier_images(name, shape, levels):
    model = build_random_model(name, shape, levels, classes=3)
    chain, label = sample_pixels(model, 2, 4), torch.tensor([2, 0])
    individual_scores = torch.stack(
        [model.log_prob(chain[:, i], chain[:, :i], label=label) for i in range(4)]
    )
    loss = model.loss(Episodes(chain[:, 3], chain[:, :3], label))
    torch.testing.assert_close(loss, -individual_scores.mean() / math.prod(shape))


def test_log_prob_uses_identity_transform_label():
    model = build_random_model("context", transform_labels=True)
    images, support = sample_pixels(model, 1), sample_pixels(model, 1, 2)
    scores = [model(Episodes(images, support, torch.tensor([label]))).item() for label in range(16)]
    assert len(set(scores)) == 16
    assert model.log_prob(images, support).item() == scores[0]


def test_loss_excludes_duplicate_support_images():
    model = build_random_model("context")
    chain = sample_pixels(model, 1, 3)[:, [0, 1, 0, 1, 2]]
    expected = torch.stack([model.log_prob(chain[:, i], chain[:, :i]) for i in (0, 1, 4)])
    torch.testing.assert_close(model.loss(Episodes(chain[:, 4], chain[:, :4])), -expected.mean() / 30)


@parametrize_formats
def test_score_equals_product_of_conditionals(shape, levels):
    model = build_random_model("context", shape, levels)
    episodes = checks.sample_random_episodes(model, 4)
    episodes.images[0], episodes.images[1] = 0, levels - 1
    torch.testing.assert_close(
        model(episodes), compute_log_likelihood(model.conditionals(episodes), episodes.images)
    )


def test_bfloat16_attention_matches_float32(monkeypatch):
    monkeypatch.setattr("pixelshot.models.layers.rotary.SCORES_PER_CHUNK", 1)
    model = build_random_model("context").float()
    episodes = checks.sample_random_episodes(model, 8)
    with torch.autocast("cpu", torch.bfloat16):
        bfloat16_scores = model(episodes)
    torch.testing.assert_close(bfloat16_scores, model(episodes), rtol=0.03, atol=0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"attention_layers": 0, "averaged": False}, "requires attention_layers > 0 or averaged=True"),
        ({"layers": 3, "attention_layers": 3}, "layers must be at least 4"),
        ({"transform_labels": True, "classes": 3}, "without class labels"),
        ({"shape": (5, 4, 4)}, "must be at most 16, not 20"),
    ],
)
def test_build_rejects_invalid_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        build("context", **settings)
