"""Encoders from a support set [B,S,H,W,C] to one vector or a patch memory (Reed et al. 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelshot.models.layers.conv import Conv

RELU_GAIN = math.sqrt(2)


class GlobalEncoder(nn.Module):
    """f(s) of section 4: convolves and pools each support image to a vector, then applies a 2-layer MLP."""

    def __init__(self, shape: tuple[int, int, int], shots: int, planes: int, outputs: int) -> None:
        super().__init__()
        channels, height, width = shape
        pooling_count = (max(height, width) - 1).bit_length()
        self.convs = nn.ModuleList([Conv(channels, planes, (5, 5), padding=2, gain=RELU_GAIN)])
        self.convs.extend(Conv(planes, planes, (3, 3), padding=1) for _ in range(pooling_count - 1))
        self.join = nn.Sequential(
            Conv(shots * planes, 4 * planes, gain=RELU_GAIN), nn.ReLU(), Conv(4 * planes, outputs)
        )

    def forward(self, support: Tensor) -> Tensor:
        x = support.flatten(0, 1)
        for conv in self.convs:
            x = F.max_pool2d(conv(x).permute(0, 3, 1, 2), 2, ceil_mode=True).permute(0, 2, 3, 1).relu()
        return self.join(x.reshape(len(support), 1, 1, -1))  # [B,1,1,outputs]


class PatchEncoder(nn.Module):
    """Equations 2 and 3: two convolutions compute a key and a value for each patch.

    Patches are 10x10 with stride 2 or, if `pixelwise`, 3x3 with stride 1.
    """

    def __init__(self, channels: int, shots: int, hidden: int, planes: int, pixelwise: bool) -> None:
        super().__init__()
        self.pixelwise = pixelwise
        first_kernel, stride, padding, second_kernel = (
            ((3, 3), 1, 1, (1, 1)) if pixelwise else ((6, 6), 2, 2, (3, 3))
        )
        self.convs = nn.Sequential(
            Conv(channels + 2 + shots, hidden, first_kernel, stride=stride, padding=padding, gain=RELU_GAIN),
            nn.ReLU(),
            Conv(hidden, 2 * planes, second_kernel),
        )

    def forward(self, support: Tensor) -> tuple[Tensor, Tensor]:
        """Return keys and values, each [B,patches,planes]."""
        x = append_position_channels(support).flatten(0, 1)
        if not self.pixelwise:
            # Pad odd sides, whose last pixels the stride would drop, and sides shorter than the kernel.
            rows, columns = (max(side % 2, 6 - side) for side in x.shape[1:3])
            x = F.pad(x, (0, 0, 0, columns, 0, rows))
        patches = self.convs(x)
        keys, values = patches.reshape(len(support), -1, patches.shape[-1]).chunk(2, dim=-1)
        return keys, values

    def map_to_pixels(self, values: Tensor, height: int, width: int) -> Tensor:
        """Distribute each patch's value over its central pixels: [...,patches] -> [...,S,H,W]."""
        if self.pixelwise:
            return values.unflatten(-1, (-1, height, width))
        rows, columns = (max(1, (side - 3) // 2) for side in (height, width))
        blocks = values.unflatten(-1, (-1, rows, columns)).repeat_interleave(2, -1).repeat_interleave(2, -2)
        return F.pad(blocks / 4, (2, width, 2, height))[..., :height, :width]


def append_position_channels(support: Tensor) -> Tensor:
    """Append channels for each pixel's position in [-1, 1], and a one-hot index of its support image."""
    _, shots, height, width, _ = support.shape
    device = support.device
    extra_channels = (
        torch.linspace(-1, 1, height, device=device)[:, None, None],
        torch.linspace(-1, 1, width, device=device)[:, None],
        torch.eye(shots, device=device)[:, None, None],
    )
    return torch.cat(
        [support, *(x.to(support.dtype).expand(*support.shape[:4], -1) for x in extra_channels)], -1
    )
