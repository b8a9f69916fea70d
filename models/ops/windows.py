"""Convolution as window extraction (im2col) and a matrix product, for per-episode weights."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from pixelshot.models.ops.precision import disable_autocast


def extract_windows(x: Tensor, kernel: tuple[int, int], dilation: int = 1) -> Tensor:
    """Flatten each convolution window: [B,H,W,C] -> [B,h,w, rows * columns * C]."""
    if kernel == (1, 1):
        return x
    (count, height, width, channels), (batch_stride, row_stride, column_stride, channel_stride) = (
        x.shape,
        x.stride(),
    )
    size = (count, height - dilation * (kernel[0] - 1), width - dilation * (kernel[1] - 1), *kernel, channels)
    return x.as_strided(
        size,
        (
            batch_stride,
            row_stride,
            column_stride,
            dilation * row_stride,
            dilation * column_stride,
            channel_stride,
        ),
    ).flatten(3)


class Windows(torch.autograd.Function):
    """`extract_windows`, with `WindowSum` as its gradient. Autograd would allocate one tensor per tap."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: tuple[int, int]) -> Tensor:
        ctx.kernel = kernel
        return extract_windows(x, kernel).contiguous()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return WindowSum.apply(grad, ctx.kernel), None


class WindowSum(torch.autograd.Function):
    """The adjoint of `Windows` (col2im): sums each window into its source positions."""

    @staticmethod
    def forward(ctx: Any, windows: Tensor, kernel: tuple[int, int]) -> Tensor:
        ctx.kernel = rows, columns = kernel
        taps = windows.unflatten(3, (rows, columns, -1))
        count, height, width, _, _, channels = taps.shape
        x = windows.new_zeros(count, height + rows - 1, width + columns - 1, channels)
        for i, j in product(range(rows), range(columns)):
            x[:, i : i + height, j : j + width] += taps[:, :, :, i, j].contiguous()
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return Windows.apply(grad, ctx.kernel), None


class Product(torch.autograd.Function):
    """Given two of inputs [E,N,K], weights [E,O,K] and outputs [E,N,O], computes the one passed as None.

    These three products are each other's gradients. Autograd's second derivatives would be transposed, and
    accumulating those takes longer than the products.
    """

    @staticmethod
    def forward(ctx: Any, x: Any, weight: Any, y: Any) -> Tensor:
        ctx.save_for_backward(x, weight, y)
        with disable_autocast(weight if x is None else x):
            return x @ weight.mT if y is None else y @ weight if x is None else y.mT @ x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        operands = [grad if part is None else part for part in ctx.saved_tensors]
        return tuple(
            Product.apply(*operands[:i], None, *operands[i + 1 :]) if needs_grad else None
            for i, needs_grad in enumerate(ctx.needs_input_grad)
        )
