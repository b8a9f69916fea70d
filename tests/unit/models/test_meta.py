"""Meta PixelCNN, compared with a direct implementation of algorithm 1."""

import copy

import pytest
import torch
from small_models import build_random_model
from torch.func import functional_call

from pixelshot.models import Episodes, checks

TINY = {"layers": 4, "planes": 3, "head_planes": 4, "encoder_planes": 2, "embedding": 3, "shots": 2}
parametrize_settings = pytest.mark.parametrize(
    ("name", "inner_loss", "inner_steps"),
    [
        ("meta", "learned", 1),
        ("meta", "learned", 2),
        ("attention-meta", "learned", 1),
        ("attention-meta", "likelihood", 2),
    ],
)


@parametrize_settings
def test_batched_inner_steps_match_per_episode_sgd(name, inner_loss, inner_steps):
    model = build_random_model(name, inner_loss=inner_loss, inner_steps=inner_steps, **TINY)
    images, support, _ = checks.sample_random_episodes(model, 3)
    expected = []
    for image, support_set in zip(images, support, strict=True):
        net = copy.deepcopy(model.net)
        sgd = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(inner_steps):
            sgd.zero_grad()
            (
                model.g(net.compute_middle_features(support_set)).mean()
                if model.g
                else net.loss(Episodes(support_set))
            ).backward()
            sgd.step()
        expected.append(net.log_prob(image[None], support_set if model.has_attention else None))
    torch.testing.assert_close(model.log_prob(images, support), torch.cat(expected))


@parametrize_settings
def test_outer_gradient_matches_finite_differences(name, inner_loss, inner_steps):
    model = build_random_model(name, (1, 4, 4), inner_loss=inner_loss, inner_steps=inner_steps, **TINY)
    episodes = checks.sample_random_episodes(model, 2)
    names, weights = zip(*model.named_parameters(), strict=True)

    def compute_log_prob(*weights):
        return functional_call(model, dict(zip(names, weights, strict=True)), (episodes,))

    assert torch.autograd.gradcheck(compute_log_prob, weights, fast_mode=True, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("frozen", [False, True])
def test_inner_step_runs_with_gradients_disabled(mode, frozen, monkeypatch):
    # Splits the 3 episodes into chunks of 2 and 1.
    monkeypatch.setattr("pixelshot.models.meta.PIXELS_PER_INNER_LOOP", 2 * 2 * 6 * 5)
    model = build_random_model("meta", **TINY)
    images, support, _ = checks.sample_random_episodes(model, 3)
    expected = model.log_prob(images, support)
    model.requires_grad_(not frozen)
    with mode():
        scores = model.log_prob(images.clone(), support.clone())
        assert not torch.allclose(scores, model.net.log_prob(images))
    assert not scores.requires_grad
    torch.testing.assert_close(scores, expected)


@pytest.mark.parametrize(("name", "inner_loss"), [("meta", "learned"), ("attention-meta", "likelihood")])
@pytest.mark.parametrize(("members", "targets"), [([0, 1, 2], [0, 1, 2]), ([0, 1, 1], [0])])
def test_leave_one_out_matches_mean_over_episode_rotations(name, inner_loss, members, targets):
    model = build_random_model(name, classes=2, inner_loss=inner_loss, leave_one_out=True, **TINY)
    images, support, label = checks.sample_random_episodes(model, 2)
    group = torch.cat([images[:, None], support], dim=1)[:, members]
    rotations = torch.cat([group.roll(-target, dims=1) for target in targets])
    expected = (
        -model.log_prob(rotations[:, 0], rotations[:, 1:], label=label.repeat(len(targets)))
        / images[0].numel()
    )
    losses = model.loss(Episodes(group[:, 0], group[:, 1:], label)), expected.mean()
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, [*model.parameters()]) for loss in losses))
