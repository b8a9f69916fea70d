"""The two-stack gated layer.

See van den Oord et al. (2016), "Conditional image generation with PixelCNN decoders", figure 2.
"""

import torch
from torch import Tensor, nn

from pixelshot.models.layers.conv import Cache, CausalConv, Conv, add_bias

MIN_FUSED_ELEMENTS = 2**16  # For smaller tensors, call and import overhead exceeds the kernel's speedup.


def apply_gate(x: Tensor) -> Tensor:
    """Compute tanh(a / 2) * sigmoid(b), where a and b are the two halves of the channels of `x`.

    The weights absorb the 1/2, and one sigmoid over a contiguous tensor is much cheaper than a strided tanh.
    """
    if x.is_cpu and x.numel() >= MIN_FUSED_ELEMENTS and x.dtype != torch.float16:
        from pixelshot.models.ops.gate_kernel import Gate

        return Gate.apply(x)
    a, b = x.sigmoid().chunk(2, dim=-1)
    return torch.addcmul(b, a, b, value=-2).neg_()  # (2a - 1)b, in fewer calls.


class GatedLayer(nn.Module):
    """A vertical stack over the rows above, linked to a horizontal stack over the current row's prefix."""

    def __init__(self, inputs: int, planes: int, radius: int) -> None:
        super().__init__()
        self.vertical = CausalConv(inputs, 2 * planes, above=radius, left=radius, right=radius, gain=2)
        self.link = Conv(2 * planes, 2 * planes, bias=False)
        self.horizontal = CausalConv(inputs, 2 * planes, left=radius)

    def read_above(self, x: Tensor, bias: Tensor | None, cache: Cache | None) -> tuple[Tensor, Tensor]:
        """Return the vertical stack's output and its link to the horizontal stack."""
        features = self.vertical(x, cache)
        if bias is not None:
            features = add_bias(features, bias)
        return apply_gate(features), self.link(features)

    def read_left(self, x: Tensor, link: Tensor, cache: Cache | None) -> Tensor:
        return apply_gate(self.horizontal(x, cache) + link)
