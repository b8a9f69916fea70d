"""GPU attention kernels, scores and samples, compared with the reference equations and the CPU."""

import pytest
import torch
from attention_reference import LargestTensorTracker, assert_matches_reference, sample_attention_inputs
from small_models import VARIANTS, build_random_model

from pixelshot.models import CATALOG, checks, load
from pixelshot.models.layers.attention import AdditiveAttention

FORMATS = {"binary": ((1, 6, 7), 2), "colour": ((3, 4, 4), 256)}


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (2, 9, 70, 24), (4, 26, 484, 24), (3, 5, 33, 128)])
@pytest.mark.parametrize("shared", [False, True])
def test_fused_attention_matches_reference(sizes, shared, device):
    assert_matches_reference(
        *(x.to(device) for x in sample_attention_inputs(*sizes, shared)), use_fast_path=True
    )


def test_fused_attention_matches_reference_for_large_values(device):
    queries, keys, values = (x.to(device) for x in sample_attention_inputs(2, 12, 300, 16))
    assert_matches_reference(60 * queries, 60 * keys, values, tolerance=1e-4, use_fast_path=True)


def test_fused_attention_allocates_no_tensor_larger_than_scores(device):
    inputs = (x.to(device).requires_grad_() for x in sample_attention_inputs(2, 26, 484, 24))
    layer = AdditiveAttention(24).to(device)
    layer.use_fast_path = True
    with LargestTensorTracker() as tracker:
        layer(*inputs).sum().backward()
    assert tracker.max_elements == 2 * 26 * 26 * 484


@pytest.mark.parametrize(("shape", "levels"), FORMATS.values(), ids=FORMATS)
@pytest.mark.parametrize("name", [*CATALOG, *VARIANTS])
@pytest.mark.parametrize("use_fast_path", [False, True])
def test_scores_and_samples_match_cpu(name, shape, levels, use_fast_path, device):
    model = build_random_model(name, shape, levels)
    images, support, _ = checks.sample_random_episodes(model, 3)
    expected = model.log_prob(images, support), model.sample(3, support, seed=0)
    if use_fast_path:
        model.enable_fast_path()
    model.to(device)
    actual = model.log_prob(images, support), model.sample(3, support, seed=0)
    torch.testing.assert_close(actual, expected, check_device=False, rtol=1e-5, atol=0)


def test_completions_match_cpu(device):
    model = load("omniglot").double().enable_fast_path()
    images = model.sample(4, seed=0)
    expected = model.complete(images, 10, images[:2], seed=1, temperature=0.8)
    assert torch.equal(
        model.to(device).complete(images, 10, images[:2], seed=1, temperature=0.8).cpu(), expected
    )
