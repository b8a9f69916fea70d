"""Fused additive attention, compared with the reference implementation of equations 5 to 7."""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from attention_reference import LargestTensorTracker, assert_matches_reference, sample_attention_inputs
from hypothesis import given
from hypothesis import strategies as st

from pixelshot.models.layers.attention import AdditiveAttention
from pixelshot.models.ops import attention_kernel


@given(st.integers(1, 3), st.integers(1, 5), st.integers(1, 70), st.integers(1, 30), st.booleans())
def test_attention_matches_reference_for_any_shape(batch, side, patches, planes, shared):
    assert_matches_reference(*sample_attention_inputs(batch, side, patches, planes, shared))


def test_attention_matches_reference_in_float64():
    assert_matches_reference(*(x.double() for x in sample_attention_inputs(2, 4, 33, 8)), tolerance=1e-12)


@pytest.mark.parametrize("thread_count", [1, 3])
@pytest.mark.parametrize("shared", [False, True])
def test_attention_matches_reference_at_omniglot_size(thread_count, shared, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: thread_count)
    assert_matches_reference(*sample_attention_inputs(4, 26, 484, 24, shared))


@pytest.mark.parametrize("magnitude", [10, 20, 45, 100, 1000, 3000])
@pytest.mark.parametrize("sign", [-1, 1], ids=["cancelling", "saturating"])
def test_attention_matches_reference_for_large_values(magnitude, sign):
    """The exponentials would overflow, although a large query and an opposite key have a small sum."""
    queries, keys, values = sample_attention_inputs(2, 12, 300, 16)
    offset = magnitude * torch.randn(16).sign()
    queries, keys = queries + offset, keys + sign * offset
    assert attention_kernel.supports_queries(queries) == (magnitude < 3000)
    assert_matches_reference(queries, keys, values, tolerance=1e-4)


def test_attention_matches_reference_for_mixed_magnitudes():
    queries, keys, values = sample_attention_inputs(2, 12, 300, 16)
    assert_matches_reference(60 * queries, 60 * keys, values, tolerance=1e-4)


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_triton_kernels_match_reference_in_interpreter():
    program = """
import torch
from pixelshot.models.layers import attention
from pixelshot.models.ops import attention_triton
torch.manual_seed(0)
inputs = [torch.randn(shape, requires_grad=True) for shape in [(2, 35, 3), (2, 33, 3), (3,)]]
actual, expected = attention_triton.Scores.apply(*inputs), attention._compute_scores(*inputs)
upstream = torch.randn_like(expected)
results = ([x, *torch.autograd.grad(x, inputs, upstream)] for x in (actual, expected))
torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
"""
    # Triton reads the variable when it is imported.
    subprocess.run([sys.executable, "-c", program], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@pytest.mark.parametrize(("scale", "device"), [(1, "cpu"), (10_000, "cpu"), (1, "meta")])
def test_attention_allocates_no_tensor_larger_than_scores(scale, device, monkeypatch):
    """The meta device takes the code path of a GPU without Triton."""
    monkeypatch.setattr("pixelshot.models.layers.attention.MIN_BLOCK_ELEMENTS", 0)
    queries, keys, values = (x.to(device).requires_grad_() for x in sample_attention_inputs(2, 26, 484, 24))
    with LargestTensorTracker() as tracker:
        AdditiveAttention(24).to(device)(scale * queries, keys, values).sum().backward()
    assert tracker.max_elements == 2 * 26 * 26 * 484
