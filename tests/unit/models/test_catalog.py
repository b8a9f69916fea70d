"""Properties of all models. These tests are parametrised over the catalog."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from small_models import VARIANTS, build_random_model, build_small_model

from pixelshot.models import CATALOG, AutoregressiveModel, build, checks, load, save
from pixelshot.models.base import choose_level

with torch.device("meta"):
    AUTOREGRESSIVE = [name for name in CATALOG if isinstance(build(name), AutoregressiveModel)]
FORMATS = {"binary": ((1, 9, 8), 2), "colour": ((3, 5, 5), 256)}

parametrize_models = pytest.mark.parametrize("name", CATALOG)
parametrize_autoregressive_models = pytest.mark.parametrize("name", [*AUTOREGRESSIVE, *VARIANTS])
parametrize_formats = pytest.mark.parametrize(("shape", "levels"), FORMATS.values(), ids=FORMATS)
# Dependency checks hold a [D,D,levels] tensor, and every level count above 2 takes the same code path.
parametrize_dependency_formats = pytest.mark.parametrize(
    ("shape", "levels"), [((1, 9, 8), 2), ((3, 5, 5), 8)], ids=FORMATS
)


@torch.no_grad()
def assert_sampler_matches_conditionals(model):
    """Check in one pass that the samples are a fixed point of their conditionals under the same noise.

    A causal model has one fixed point, the naive sampler's result, so this equals `checks.check_sampler`.
    """
    episodes = checks.sample_random_episodes(model, 3)
    noise = model.sample_uniform_noise(3, torch.Generator().manual_seed(0))
    samples = model.decode_noise(noise, episodes.support, episodes.label)
    expected = choose_level(model.conditionals(episodes._replace(images=samples)), noise)
    assert torch.equal(samples.long(), expected)


@parametrize_autoregressive_models
@parametrize_dependency_formats
@pytest.mark.parametrize("seed", [0, 1])
def test_model_is_causal(name, shape, levels, seed):
    checks.check_causality(build_random_model(name, shape, levels), seed)


@parametrize_autoregressive_models
@parametrize_dependency_formats
def test_model_has_no_blind_spot(name, shape, levels):
    checks.check_no_blind_spot(build_random_model(name, shape, levels))


@parametrize_autoregressive_models
@pytest.mark.parametrize(("shape", "levels"), [((1, 3, 3), 2), ((3, 1, 2), 3)])
def test_probabilities_sum_to_one(name, shape, levels):
    checks.check_normalisation(build_random_model(name, shape, levels))


@parametrize_autoregressive_models
@parametrize_formats
def test_incremental_sampler_matches_conditionals(name, shape, levels):
    assert_sampler_matches_conditionals(build_random_model(name, shape, levels))


@parametrize_autoregressive_models
def test_non_speculative_sampler_matches_naive_sampler(name, monkeypatch):
    monkeypatch.setattr("pixelshot.models.sampling.MAX_SPECULATIVE_BATCH_SIZE", 0)
    checks.check_sampler(build_random_model(name))


@parametrize_autoregressive_models
@settings(max_examples=8)
@given(channels=st.sampled_from([1, 3]), height=st.integers(1, 7), width=st.integers(1, 7))
def test_causality_and_sampler_hold_for_any_shape(name, channels, height, width):
    model = build_random_model(name, (channels, height, width), levels=3)
    checks.check_causality(model)
    assert_sampler_matches_conditionals(model)


@parametrize_autoregressive_models
def test_score_is_independent_of_batch(name, monkeypatch):
    model = build_random_model(name, classes=3)
    images, support, label = checks.sample_random_episodes(model, 5)
    batched = model.log_prob(images, support, label=label)
    individual = [
        model.log_prob(images[i, None], None if support is None else support[i], label=label[i])
        for i in range(5)
    ]
    torch.testing.assert_close(batched, torch.cat(individual))

    monkeypatch.setattr("pixelshot.models.base.PIXELS_PER_PASS", 2 * 6 * 5)
    torch.testing.assert_close(batched, model.log_prob(images, support, label=label))


@parametrize_models
def test_shared_support_set_matches_expanded_copies(name):
    model = build_random_model(name)
    images, support, _ = checks.sample_random_episodes(model, 4)
    if support is None:
        pytest.skip("the model takes no support set")
    copies = support[:1].expand_as(support)
    assert torch.equal(model.sample(4, support[0], seed=0), model.sample(4, copies, seed=0))
    torch.testing.assert_close(model.log_prob(images, support[0]), model.log_prob(images, copies))


@parametrize_models
def test_seed_determines_samples(name):
    model = build_random_model(name).float()
    support = checks.sample_random_episodes(model, 1).support
    first, repeated, reseeded = (model.sample(16, support, seed=seed) for seed in (0, 0, 1))
    assert (first.shape, first.dtype) == ((16, *model.shape), torch.uint8)
    assert torch.equal(first, repeated)
    assert not torch.equal(first, reseeded)


@parametrize_autoregressive_models
def test_sample_frequencies_match_probabilities(name):
    model = build_random_model(name, (1, 2, 2)).float()
    support = checks.sample_random_episodes(model, 1).support
    images, counts = model.sample(4000, support, seed=0).unique(dim=0, return_counts=True)
    torch.testing.assert_close(counts / 4000, model.log_prob(images, support).exp(), atol=0.03, rtol=0)


@parametrize_models
@parametrize_formats
def test_every_parameter_receives_gradient(name, shape, levels):
    model = build_random_model(name, shape, levels, classes=2).float().train()
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(checks.sample_random_episodes(model, 4))
    loss.backward()
    assert loss.dtype == torch.float32
    unused_parameters = [
        name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()
    ]
    assert unused_parameters == []


@parametrize_models
@pytest.mark.parametrize("level", [0, 1])
def test_constant_images_have_finite_gradients(name, level):
    model = build_small_model(name, (1, 8, 8))
    episodes = checks.sample_random_episodes(model, 2)
    for pixels in episodes[:2]:
        if pixels is not None:
            pixels.fill_(level)
    model.loss(episodes).backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@parametrize_models
@parametrize_formats
def test_save_and_load_preserve_model(name, shape, levels, tmp_path):
    model = build_random_model(name, shape, levels).float()
    model.preprocessing = {"kind": "ink"}
    save(model, tmp_path / "model.safetensors")
    loaded = load(tmp_path / "model.safetensors")

    images, support, _ = checks.sample_random_episodes(model, 3)
    assert (loaded.recipe, loaded.preprocessing) == (model.recipe, {"kind": "ink"})
    assert torch.equal(loaded.log_prob(images, support), model.log_prob(images, support))


@parametrize_models
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_matches_cpu(name):
    model = build_random_model(name)
    images, support, _ = checks.sample_random_episodes(model, 3)
    scores, samples = model.log_prob(images, support), model.sample(3, support, seed=0)
    model.cuda()
    torch.testing.assert_close(model.log_prob(images, support).cpu(), scores)
    assert torch.equal(model.sample(3, support, seed=0).cpu(), samples)
