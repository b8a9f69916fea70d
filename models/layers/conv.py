"""Convolutions: the only layers that distinguish full-image scoring from incremental sampling."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelshot.models.ops.precision import get_compute_dtype
from pixelshot.models.ops.windows import Product, Windows, extract_windows

MAX_MATMUL_PIXELS = 256


class Conv(nn.Module):
    """A convolution over [B,H,W,C]. The weight is a matrix, so one pixel costs one matrix product."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: tuple[int, int] = (1, 1),
        *,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
        gain: float = 1.0,
    ) -> None:
        super().__init__()
        self.kernel, self.stride, self.padding = kernel, stride, padding
        fan_in = kernel[0] * kernel[1] * inputs
        self.weight = nn.Parameter(torch.randn(outputs, fan_in) * gain * fan_in**-0.5)
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        if (weight := self.weight).dim() == 3:
            return self._convolve_per_episode(x)
        return convolve(x, weight, self.bias, self.kernel, self.stride, self.padding)

    def _convolve_per_episode(self, x: Tensor) -> Tensor:
        """Apply meta-adapted weights [E,outputs,fan_in], one to each of E equal parts of the batch."""
        assert (self.stride, self.padding) == (1, 0)
        dtype = get_compute_dtype(x)
        windows = x.to(dtype) if self.kernel == (1, 1) else Windows.apply(x.to(dtype), self.kernel)
        flat = windows.reshape(len(self.weight), -1, self.weight.shape[2])
        y = Product.apply(flat, self.weight.to(dtype), None)
        if self.bias is not None:
            y = add_bias(y.unflatten(1, (-1, windows.shape[2])), self.bias[:, None, None].to(dtype))
        return y.view(*windows.shape[:3], -1)


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    """Add `bias` [B,1,1,C] to `x` [B,H,W,C]. A CPU broadcasts rows several times faster than pixels."""
    if x.shape[1] > 1:
        bias = bias.expand(-1, -1, x.shape[2], -1).contiguous()
    return x + bias


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    kernel: tuple[int, int] = (1, 1),
    stride: int = 1,
    padding: int = 0,
    dilation: int = 1,
) -> Tensor:
    """Convolve `x` [B,H,W,inputs] with `weight` [outputs, rows * columns * inputs]: [B,h,w,outputs]."""
    # For a single row or pixel, the set-up cost of conv2d exceeds the arithmetic.
    count, height, width, _ = x.shape
    is_one_row = height == dilation * (kernel[0] - 1) + 1 and not padding and stride == 1
    if is_one_row and count * width <= MAX_MATMUL_PIXELS:
        return F.linear(extract_windows(x, kernel, dilation), weight, bias)
    if kernel == (1, 1) and x.is_cpu:
        dilation = 2  # No effect on a 1x1 kernel, but stops torch from replacing oneDNN with a slower kernel.
    weight = weight.unflatten(1, (*kernel, -1)).permute(0, 3, 1, 2)
    return F.conv2d(x.permute(0, 3, 1, 2), weight, bias, stride, padding, dilation).permute(0, 2, 3, 1)


class CausalConv(Conv):
    """A convolution over its position, `above` rows, and `left` and `right` columns. It needs no mask."""

    def __init__(
        self, inputs: int, outputs: int, *, above: int = 0, left: int = 0, right: int = 0, gain: float = 1.0
    ) -> None:
        super().__init__(inputs, outputs, (above + 1, left + 1 + right), gain=gain)
        self.above, self.left, self.right = above, left, right

    def forward(self, x: Tensor, cache: "Cache | None" = None) -> Tensor:
        """Convolve complete images or, with `cache`, a row segment that starts at the cache's position."""
        if cache is None:
            return super().forward(F.pad(x, (0, 0, self.left, self.right, self.above, 0)))
        return super().forward(cache.update_window(self, x))


class RasterConv(nn.Module):
    """A convolution with five taps, `dilation` apart: its position, one to the left, and three above."""

    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.above = self.left = self.right = self.dilation = dilation
        self.weight = nn.Parameter(torch.randn(outputs, 5 * inputs) * (5 * inputs) ** -0.5)

    def forward(self, x: Tensor, cache: "Cache | None" = None) -> Tensor:
        step, weight = self.dilation, self.weight
        if cache is not None:
            return F.linear(
                extract_windows(cache.update_window(self, x), (2, 3), step).narrow(3, 0, weight.shape[1]),
                weight,
            )
        padded = F.pad(x, (0, 0, step, step, step, 0))
        return convolve(padded, F.pad(weight, (0, x.shape[3])), kernel=(2, 3), dilation=step)


class Cache:
    """The sampler's position, and the input rows within each causal convolution's receptive field."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.row = self.column = 0
        # [B, above + 1, left + W + right, C], and a view of the last row from its first pixel on.
        self.inputs: dict[CausalConv | RasterConv, tuple[Tensor, Tensor]] = {}

    def update_window(self, conv: CausalConv | RasterConv, x: Tensor) -> Tensor:
        """Store `x` [B,1,w,C], and return it together with the earlier inputs that `conv` needs."""
        margin, (count, _, width, planes) = conv.left + conv.right, x.shape
        if conv not in self.inputs:
            rows = x.new_zeros(count, conv.above + 1, self.width + margin, planes)
            self.inputs[conv] = rows, rows[:, -1:, conv.left :]
        rows, current_row = self.inputs[conv]
        current_row.narrow(2, self.column, width).copy_(x)
        return rows.narrow(2, self.column, width + margin)

    def advance_row(self) -> None:
        self.row, self.column = self.row + 1, 0
        for rows, _ in self.inputs.values():
            for upper, lower in pairwise(rows.unbind(1)):
                upper.copy_(lower)  # The last row becomes stale, but is overwritten before it is read.


def select_rows(x: Tensor, cache: Cache | None) -> Tensor:
    """Return `x` [B,H,...] or, with `cache`, only the row being sampled: [B,1,...]."""
    return x if cache is None else x.narrow(1, cache.row, 1)


def shift_down(x: Tensor) -> Tensor:
    """Shift `x` [B,H,W,C] down by one row, padding with zeros."""
    return F.pad(x, (0, 0, 0, 0, 1, 0))[:, :-1]


def shift_right(x: Tensor) -> Tensor:
    """Shift `x` [B,H,W,C] right by one column, padding with zeros."""
    return F.pad(x, (0, 0, 1, 0))[:, :, :-1]


def fold_blocks(x: Tensor) -> Tensor:
    """Group 2x2 blocks: [B,H,W,C] -> [B,H/2,W/2,4,C]. An odd side is padded with zeros."""
    x = F.pad(x, (0, 0, 0, x.shape[2] % 2, 0, x.shape[1] % 2))
    return x.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).transpose(2, 3).flatten(3, 4)


def unfold_blocks(x: Tensor, height: int, width: int) -> Tensor:
    """Invert `fold_blocks`: [B,h,w,4,...] -> [B,height,width,...]."""
    return x.unflatten(3, (2, 2)).transpose(2, 3).flatten(3, 4).flatten(1, 2)[:, :height, :width]
