"""Concatenation of feature maps along the channel axis."""

from typing import Any

import torch
from torch import Tensor


def concat_channels(*parts: Tensor) -> Tensor:
    return _Concat.apply(*parts) if torch.is_grad_enabled() else torch.cat(parts, dim=-1)


class _Concat(torch.autograd.Function):
    """`torch.cat` with contiguous gradients, which accumulate much faster than its narrow views."""

    @staticmethod
    def forward(ctx: Any, *parts: Tensor) -> Tensor:
        ctx.sizes = [part.shape[-1] for part in parts]
        return torch.cat(parts, dim=-1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.contiguous() for part in grad.split(ctx.sizes, dim=-1))
