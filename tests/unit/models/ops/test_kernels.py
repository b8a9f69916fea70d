"""Custom derivatives, compared with autograd and finite differences."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from small_models import build_small_model

from pixelshot.models import checks
from pixelshot.models.layers import gated
from pixelshot.models.ops import kernels
from pixelshot.models.ops.concat import concat_channels
from pixelshot.models.ops.gate_kernel import Gate
from pixelshot.models.ops.target_log_prob import TargetLogProb
from pixelshot.models.ops.windows import Product, Windows

import plain


def sample_tensors(*shapes):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_() for shape in shapes]


def assert_twice_differentiable(function, *inputs):
    def square_output(*inputs):
        return function(*inputs).square()

    assert torch.autograd.gradcheck(square_output, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(square_output, inputs, fast_mode=True)


@given(st.integers(1, 3), st.integers(2, 3))
def test_windows_is_twice_differentiable(rows, columns):
    assert_twice_differentiable(lambda x: Windows.apply(x, (rows, columns)), *sample_tensors((2, 3, 4, 2)))


def test_product_and_concat_are_twice_differentiable():
    assert_twice_differentiable(lambda x, w: Product.apply(x, w, None), *sample_tensors((2, 5, 3), (2, 4, 3)))
    assert_twice_differentiable(concat_channels, *sample_tensors((2, 3, 1), (2, 3, 4)))


def compute_derivatives(gate, x, upstream, outer):
    x, upstream = x.detach().requires_grad_(), upstream.detach().requires_grad_()
    y = gate(x)
    (slope,) = torch.autograd.grad(y, x, upstream, create_graph=True)
    return [part.double() for part in (y, slope, *torch.autograd.grad(slope, (x, upstream), outer))]


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5), (torch.bfloat16, 0.06)], ids=str
)
@given(pixels=st.integers(1, 70), planes=st.integers(1, 70), thread_count=st.sampled_from([1, 3]))
def test_fused_gate_matches_reference_at_any_width(dtype, tolerance, pixels, planes, thread_count):
    """The loops overrun each half, and the overrun must be overwritten at every thread's boundary."""
    inputs = [x.to(dtype) for x in sample_tensors(*((pixels, halves * planes) for halves in (2, 1, 2)))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: thread_count)
        patch.setattr(kernels, "MIN_ELEMENTS_PER_THREAD", 1)
        actual = compute_derivatives(Gate.apply, *inputs)
    expected = compute_derivatives(plain.apply_gate, *(x.double() for x in inputs))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("scale", [1, 1000], ids=["broad", "underflowing"])
def test_target_log_prob_matches_log_softmax(scale):
    x, weight, bias, upstream = sample_tensors((9, 32, 32, 5), (256, 5), (256,), (9, 32, 32, 1))
    level = torch.randint(256, upstream.shape, generator=torch.Generator().manual_seed(0))
    actual = TargetLogProb.apply(x, scale * weight, bias, level)
    expected = F.linear(x, scale * weight, bias).log_softmax(-1).gather(-1, level)
    torch.testing.assert_close(
        *([y, *torch.autograd.grad(y, (x, weight, bias), upstream)] for y in (actual, expected))
    )


def test_target_log_prob_is_twice_differentiable():
    level = torch.arange(8).view(2, 2, 2, 1)
    assert_twice_differentiable(
        lambda *inputs: TargetLogProb.apply(*inputs, level), *sample_tensors((2, 2, 2, 3), (9, 3), (9,))
    )


@pytest.mark.parametrize("name", ["gated", "attention", "meta", "maml", "multiscale"])
def test_mixed_precision_gradients_are_close_to_float32(name, monkeypatch):
    monkeypatch.setattr(gated, "MIN_FUSED_ELEMENTS", 0)
    model = build_small_model(name, (3, 6, 5), 256)
    episodes, gradients = checks.sample_random_episodes(model, 3), []
    for mixed in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            loss = model.loss(episodes)
        gradients.append(torch.cat([x.flatten() for x in torch.autograd.grad(loss, [*model.parameters()])]))
    assert torch.cosine_similarity(*gradients, dim=0) > 0.99


def test_sampling_head_keeps_precision_under_autocast():
    head = checks.randomise_weights(build_small_model("gated", (3, 2, 2), 256), dtype=torch.float32).head
    features, pixels = (x.float() for x in sample_tensors((2, 1, 1, 32), (2, 1, 1, 3)))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(
            head.get_sampling_head()(features, pixels, 0), head(features, pixels, 0), atol=1e-3, rtol=0
        )
