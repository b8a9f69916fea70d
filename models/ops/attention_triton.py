"""Additive attention scores on a GPU, as two Triton kernels that keep every tanh in registers.

Each program computes one output tile and loops over the summed axis, so it needs no atomic additions.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

TILE = 32


class Scores(torch.autograd.Function):
    """Equation 5 in float32: queries [B,T,P], keys [B,N,P] and v [P] -> [B,T,N]."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor, v: Tensor) -> Tensor:
        ctx.save_for_backward(queries, keys, v)
        scores = queries.new_empty(*queries.shape[:2], keys.shape[1])
        _launch_kernel(_sum_over_channels, queries.mT, keys.mT, v, scores)
        return scores

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries, keys, v = ctx.saved_tensors
        dq, dk, dv, unused = (x.new_empty(x.shape) for x in (queries, keys, queries, keys))
        _launch_kernel(_sum_gradients, grad.mT, keys, queries, dq, dv)
        _launch_kernel(_sum_gradients, grad, queries, keys, dk, unused)
        return v * dq, v * dk, dv.sum((0, 1))


def _launch_kernel(kernel: Any, *tensors: Tensor) -> None:
    """Launch `kernel`. The first of `tensors` is [B,steps,rows]; the last is an output [B,rows,columns]."""
    batch_size, row_count, column_count = tensors[-1].shape
    grid = (batch_size * triton.cdiv(row_count, TILE), triton.cdiv(column_count, TILE))
    sizes = tensors[0].shape[1], row_count, column_count, TILE
    with torch.cuda.device_of(tensors[0]):
        kernel[grid](*(x.contiguous() for x in tensors), *sizes, enable_fp_fusion=True)


@triton.jit
def _locate_tile(row_count: tl.tensor, tile: tl.constexpr) -> tl.tuple:
    """Return the batch index, row indices and column indices of this program's tile."""
    tile_count = tl.cdiv(row_count, tile)
    rows = tl.program_id(0) % tile_count * tile + tl.arange(0, tile)
    columns = tl.program_id(1) * tile + tl.arange(0, tile)
    return (tl.program_id(0) // tile_count).to(tl.int64), rows[:, None], columns[None, :]


@triton.jit
def _compute_tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit
def _sum_over_channels(
    queries: tl.tensor,  # [B,P,T]
    keys: tl.tensor,  # [B,P,N]
    v: tl.tensor,
    scores: tl.tensor,
    step_count: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    tile: tl.constexpr,
) -> None:
    batch, rows, columns = _locate_tile(row_count, tile)
    total = tl.zeros((tile, tile), tl.float32)
    for step in tl.range(step_count, loop_unroll_factor=4):
        query = tl.load(queries + (batch * step_count + step) * row_count + rows, rows < row_count)
        key = tl.load(keys + (batch * step_count + step) * column_count + columns, columns < column_count)
        total += tl.load(v + step) * _compute_tanh(query + key)
    offsets = (batch * row_count + rows) * column_count + columns
    tl.store(scores + offsets, total, (rows < row_count) & (columns < column_count))


@triton.jit
def _sum_gradients(
    grad: tl.tensor,  # [B,steps,rows]
    reduced: tl.tensor,  # [B,steps,P]: the keys if `unreduced` is the queries, and vice versa
    unreduced: tl.tensor,  # [B,rows,P]
    slopes: tl.tensor,  # The sum of grad * tanh', shaped like `unreduced`
    values: tl.tensor,  # The sum of grad * tanh, shaped like `unreduced`
    step_count: tl.tensor,
    row_count: tl.tensor,
    column_count: tl.tensor,
    tile: tl.constexpr,
) -> None:
    batch, rows, columns = _locate_tile(row_count, tile)
    offsets = (batch * row_count + rows) * column_count + columns
    mask = (rows < row_count) & (columns < column_count)
    x = tl.load(unreduced + offsets, mask)
    slope_total = tl.zeros((tile, tile), tl.float32)
    value_total = tl.zeros((tile, tile), tl.float32)
    for step in tl.range(step_count, loop_unroll_factor=4):
        weight = tl.load(grad + (batch * step_count + step) * row_count + rows, rows < row_count)
        y = tl.load(reduced + (batch * step_count + step) * column_count + columns, columns < column_count)
        tanh = _compute_tanh(x + y)
        slope_total += weight * (1 - tanh * tanh)
        value_total += weight * tanh
    tl.store(slopes + offsets, slope_total, mask)
    tl.store(values + offsets, value_total, mask)
