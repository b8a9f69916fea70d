"""Dot-product attention from a target image to its support set, with 2D rotary position encoding."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from pixelshot.models.layers.conv import Conv
from pixelshot.models.layers.norm import normalise_features

HEAD_PLANES = 32
FREQUENCY_COUNT = 6  # Per axis. Of a head's 16 pairs of planes, 4 are not rotated and match content only.
MAX_FREQUENCY, MIN_FREQUENCY = 0.6, 0.06  # Radians per pixel.
LOCALITY_BIAS = 0.7  # Initial bias of both queries and keys, so that a head first attends near its position.
SCORES_PER_CHUNK = 2**20
MAX_MATERIALISED_SCORES = 2**12  # Scores saved per pixel for the backward pass; keeps memory linear.
NON_CUDNN_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def compute_rotations(height: int, width: int, stride: int, frequency_scale: float, like: Tensor) -> Tensor:
    """Compute cosines and signed sines at the centre of each block of pixels: [1,h,w,2,HEAD_PLANES]."""
    exponents = torch.linspace(
        math.log(MAX_FREQUENCY), math.log(MIN_FREQUENCY), FREQUENCY_COUNT, device=like.device
    )
    positions = [
        torch.arange(0, side, stride, device=like.device) + (stride - 1) / 2 for side in (height, width)
    ]
    angles = (
        torch.stack(torch.meshgrid(positions, indexing="ij"), dim=-1)[..., None] * exponents.exp()
    ).flatten(2)
    angles = F.pad(frequency_scale * angles.to(like.dtype), (0, HEAD_PLANES // 2 - 2 * FREQUENCY_COUNT))
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)], dim=2)[None]


class SupportAttention(nn.Module):
    """Multi-head attention whose values end with `pixel_planes` support pixel values, to allow copying."""

    def __init__(self, planes: int, heads: int, pixel_planes: int) -> None:
        super().__init__()
        if 2 * pixel_planes > HEAD_PLANES:
            raise ValueError(
                f"channels * key_stride**2 must be at most {HEAD_PLANES // 2}, not {pixel_planes}"
            )
        self.heads, self.pixel_planes = heads, pixel_planes
        self.queries, self.keys = (Conv(planes, heads * HEAD_PLANES, gain=0.5) for _ in range(2))
        self.values = Conv(planes, heads * (HEAD_PLANES - pixel_planes), bias=False)
        self.output = Conv(heads * HEAD_PLANES, planes, bias=False, gain=0)
        for projection in (self.queries, self.keys):
            assert projection.bias is not None
            projection.bias.detach().view(heads, 2, -1)[..., : 2 * FREQUENCY_COUNT] = LOCALITY_BIAS

    def compute_key_values(
        self, features: Tensor, pixels: Tensor, rotation: Tensor, episode_count: int
    ) -> list[Tensor]:
        """Map `features` and `pixels` [E*S,h,w,...] to keys and values [E,heads,S,h*w,HEAD_PLANES]."""
        keys = self._apply_rotation(self.keys(features), rotation)
        values = self.values(features).unflatten(3, (self.heads, -1))
        values = torch.cat(
            [values, pixels[..., None, :].to(values.dtype).expand(*values.shape[:4], -1)], dim=-1
        )
        return [
            x.flatten(1, 2).unflatten(0, (episode_count, -1)).movedim(3, 1).contiguous()
            for x in (keys, values)
        ]

    def forward(
        self, x: Tensor, rotation: Tensor, memory: list[Tensor], shots: range
    ) -> tuple[Tensor, Tensor]:
        """Return `x` [B,h,w,planes] plus the output, and the attended pixels [B,h,w,heads * pixel_planes].

        An episode has one target per value of `shots`, which attends to that many leading support images.
        """
        queries = self._apply_rotation(self.queries(normalise_features(x)), rotation)
        by_shots = queries.view(len(memory[0]), len(shots), -1, self.heads, HEAD_PLANES).unbind(1)
        outputs = [
            _compute_attention(
                query.transpose(1, 2), *(part[:, :, :shot_count].flatten(2, 3) for part in memory)
            ).transpose(1, 2)
            if shot_count
            else torch.zeros_like(query)
            for shot_count, query in zip(shots, by_shots, strict=True)
        ]
        attended = torch.stack(outputs, dim=1).view_as(queries)
        return x + self.output(attended.flatten(3)), attended[..., -self.pixel_planes :].flatten(3)

    def _apply_rotation(self, x: Tensor, rotation: Tensor) -> Tensor:
        x = x.unflatten(3, (self.heads, HEAD_PLANES))
        cos, sin = rotation.to(x.dtype).split(1, dim=3)
        return torch.addcmul(x * cos, x.roll(HEAD_PLANES // 2, dims=-1), sin)


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Attend from `queries` [E,heads,T,P] to `keys` and `values` [E,heads,N,P]."""
    if queries.is_cuda:
        with sdpa_kernel(NON_CUDNN_BACKENDS):  # cuDNN would compile a kernel per support set size.
            return F.scaled_dot_product_attention(queries, keys, values)
    if queries.dtype != torch.bfloat16 or keys.shape[1:3].numel() > MAX_MATERIALISED_SCORES:
        return F.scaled_dot_product_attention(queries, keys, values)
    # In bfloat16, the fused CPU kernel takes over twice as long as cache-sized chunks.
    size = max(1, SCORES_PER_CHUNK // (queries.shape[1:3].numel() * keys.shape[2]))
    blocks = zip(*(x.split(size) for x in (queries * HEAD_PLANES**-0.5, keys, values)), strict=True)
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in blocks])
