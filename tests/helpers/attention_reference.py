"""Comparison of additive attention with the reference equations, on any device."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pixelshot.models.layers.attention import AdditiveAttention

import plain


def compute_reference_attention(queries, keys, values, v):
    return plain.compute_attention(queries.movedim(3, 1), keys, values, v).movedim(1, 3)


def sample_attention_inputs(batch, side, patches, planes, shared=False):
    torch.manual_seed(0)
    keys, values = torch.randn(2, 1 if shared else batch, patches, planes)
    return torch.randn(batch, side, side, planes), keys, values


def assert_matches_reference(*inputs, tolerance=2e-5, use_fast_path=False):
    layer = AdditiveAttention(inputs[0].shape[-1]).to(inputs[0])
    layer.use_fast_path = use_fast_path
    inputs = [x.clone().requires_grad_() for x in inputs]
    float64_inputs = [x.detach().double().requires_grad_() for x in (*inputs, layer.v)]
    output, reference_output = layer(*inputs), compute_reference_attention(*float64_inputs)
    upstream = torch.randn_like(reference_output)
    actual = [output, *torch.autograd.grad(output, [*inputs, layer.v], upstream.to(output))]
    expected = [reference_output, *torch.autograd.grad(reference_output, float64_inputs, upstream)]
    for a, b in zip(actual, expected, strict=True):
        torch.testing.assert_close(a.double(), b, rtol=0, atol=tolerance * max(1, b.abs().max().item()))


class LargestTensorTracker(TorchDispatchMode):
    max_elements = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.max_elements = max(self.max_elements, result.numel())
        return result
