"""Additive attention scores on a CPU, as two fused loops.

tanh(q + k) = 1 - 2r, where r = 1 / (1 + exp(2q) exp(2k)). The exponentials are computed once per query and
per key, which leaves one division in the inner loop. The constant 1 is dropped: the softmax ignores it.

To prevent overflow, the multiple s of BAND nearest to the query moves to the keys: q + k is (q - s) + (k +
s). The first term is then small, and the second can be clamped where tanh is saturated.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pixelshot.models.ops.kernels import ONE, Array, compile_kernel, run_in_threads

BAND = 40  # exp(2 * BAND) is finite in float32, and tanh(BAND / 2) is 1 even in float64.
MAX_QUERY_MAGNITUDE = 50 * BAND  # Each band in use requires a copy of the keys.


def supports_queries(queries: Tensor) -> bool:
    return queries.dtype in (torch.float32, torch.float64) and bool(
        queries.abs().max() <= MAX_QUERY_MAGNITUDE
    )


class Scores(torch.autograd.Function):
    """Equation 5, up to a constant: queries [B,T,P], keys [B,N,P] and v [P] -> [B,T,N]."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, v: Tensor) -> Tensor:
        band = (queries / BAND).round().contiguous()
        min_band, max_band = map(int, band.aminmax())
        shifts = BAND * torch.arange(min_band, max_band + 1).view(-1, 1, 1, 1)
        q = (2 * (queries - BAND * band)).exp().contiguous()
        k = (2 * (keys.mT + shifts).clamp(-BAND, BAND)).exp().contiguous()  # [bands,B,P,N]
        band = (band - min_band).byte()
        ctx.save_for_backward(q, k, band, v)
        scores = q.new_empty(len(q), q.shape[1], k.shape[3])
        _run_over_queries(_sum_over_channels, q, k, band, -2 * v, scores)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, band, v = ctx.saved_tensors
        dq, dv = torch.empty_like(q), torch.empty_like(q)
        dk = sum(_run_over_queries(_sum_gradients, q, k, band, grad.contiguous(), dq, dv))
        return 4 * v * dq, 4 * v * torch.from_numpy(dk).mT, -2 * dv.sum((0, 1))


def _run_over_queries(kernel: Callable[..., Any], q: Tensor, k: Tensor, *others: Tensor) -> list[Any]:
    arrays = [x.detach().numpy() for x in (q, k, *others)]
    return run_in_threads(
        lambda row_slice: kernel(row_slice.start, row_slice.stop, *arrays), q.shape[1], q.numel() * k.shape[3]
    )


@compile_kernel
def _sum_over_channels(
    start: int, stop: int, q: Array, k: Array, band: Array, weight: Array, scores: Array
) -> None:
    for b in range(len(q)):
        for t in range(start, stop):
            row = scores[b, t]
            row[:] = 0
            for p in range(len(weight)):
                query, keys, w = q[b, t, p], k[band[b, t, p], b, p], weight[p]
                for n in range(len(keys)):
                    row[n] += w / (ONE + query * keys[n])


@compile_kernel
def _sum_gradients(
    start: int, stop: int, q: Array, k: Array, band: Array, grad: Array, dq: Array, dv: Array
) -> Array:
    """Sum grad * r * (1 - r) over keys into `dq` and over queries into the result, and grad * r into `dv`."""
    dk = np.zeros_like(k[0])
    for b in range(len(q)):
        for t in range(start, stop):
            row = grad[b, t]
            for p in range(q.shape[2]):
                query, keys, key_sums = q[b, t, p], k[band[b, t, p], b, p], dk[b, p]
                query_sum = v_sum = ONE - ONE
                for n in range(len(keys)):
                    r = ONE / (ONE + query * keys[n])
                    weighted = row[n] * r
                    slope = weighted - weighted * r
                    v_sum += weighted
                    query_sum += slope
                    key_sums[n] += slope
                dq[b, t, p], dv[b, t, p] = query_sum, v_sum
    return dk
