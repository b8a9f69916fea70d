"""Context PixelCNN: one set of weights for support sets of any size and order."""

from collections.abc import Sequence
from itertools import cycle, islice, pairwise
from typing import Literal, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelshot.models.base import DensityModel, Episodes, require_at_least
from pixelshot.models.layers.conv import (
    Cache,
    CausalConv,
    Conv,
    RasterConv,
    fold_blocks,
    select_rows,
    shift_down,
    shift_right,
    unfold_blocks,
)
from pixelshot.models.layers.heads import CategoricalHead, MixtureHead, get_bin_centres
from pixelshot.models.layers.norm import normalise_features
from pixelshot.models.layers.rotary import SupportAttention, compute_rotations
from pixelshot.models.order_mixture import OrderMixture, count_orders
from pixelshot.models.orientations import TRANSFORM_COUNT
from pixelshot.models.sampling import RasterModel

MAX_SHOTS = 64
DILATIONS = (1, 2, 1, 3)
NEIGHBOUR_ANCHOR_COUNT = 4  # Mixture anchors: the left pixel, the pixel above, and their mean (twice).


class Context(NamedTuple):
    """Conditioning computed from E episodes. Each episode has one target per value of `shots`."""

    shots: range
    bias: Tensor  # [E * len(shots),H,W,planes]
    rotation: Tensor  # Rotary encoding of the query positions.
    memories: list[list[Tensor]]  # Keys and values per attention layer; empty without a support set.


class Block(nn.Module):
    """Residual block, initialised to the identity. With no gate or norm, all four ops are contiguous."""

    def __init__(self, conv: nn.Module, hidden: int, planes: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.conv, self.output = conv, Conv(hidden, planes, bias=False, gain=0)

    def forward(self, x: Tensor, *cache: Cache | None) -> Tensor:
        return x + F.dropout(self.output(F.silu(self.conv(x, *cache))), self.dropout, self.training)


class Stage(nn.ModuleList):
    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        for block in self:
            x = block(x, cache)
        return x


class ContextPixelCNN(RasterModel):
    """A single stream of causal residual blocks, with attention to the support set between its stages.

    The first stage is unconditioned and encodes support and target images alike, so a query matches a key
    where the two images have similar causal contexts. Non-causal encoder blocks add the support pixels that
    follow. The support set enters only through means and softmaxes, which are invariant to its order and
    accept any size.

    `shots` is the support set size in training; with 0, the model accepts no support set. With
    `transform_labels`, training conditions on each episode's augmentation, so that flips and warps do not
    blur the distribution of the original images.
    """

    reach = 3

    def __init__(
        self,
        shape: Sequence[int] = (1, 26, 26),
        levels: int = 2,
        shots: int = 8,
        classes: int = 0,
        layers: int = 14,
        planes: int = 32,
        hidden_ratio: int = 2,
        encoder_layers: int = 2,
        attention_layers: int = 2,
        heads: int = 2,
        key_stride: Literal[1, 2] = 2,
        rotary: bool = True,
        averaged: bool = True,
        chained: bool = True,
        transform_labels: bool = False,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(shape, levels, range(MAX_SHOTS + 1 if shots else 1), classes)
        require_at_least(0, shots=shots, encoder_layers=encoder_layers, attention_layers=attention_layers)
        require_at_least(1, planes=planes, hidden_ratio=hidden_ratio, heads=heads)
        require_at_least(max(2, attention_layers + 1), layers=layers)
        if shots and not (attention_layers or averaged):
            raise ValueError(f"shots={shots} requires attention_layers > 0 or averaged=True")
        if transform_labels and classes:
            raise ValueError(f"transform_labels needs a task without class labels, but classes is {classes}")
        if not 0 <= dropout < 1:
            raise ValueError(f"dropout must be at least 0 and below 1, not {dropout}")
        channels, height, width = self.shape
        self.transform_labels = transform_labels
        label_count = TRANSFORM_COUNT if transform_labels else classes
        self.key_stride, self.rotary, self.chained = key_stride, rotary, chained
        hidden, area = hidden_ratio * planes, key_stride**2

        self.above = CausalConv(channels, planes, above=2, left=3, right=3, gain=2)
        self.left = CausalConv(channels, planes, left=2)
        self.rows = nn.Parameter(0.1 * torch.randn(1, height, 1, planes))
        self.columns = nn.Parameter(0.1 * torch.randn(1, 1, width, planes))
        self.labels = nn.Parameter(0.1 * torch.randn(label_count, 1, 1, planes)) if label_count else None
        blocks = [
            Block(RasterConv(planes, hidden, d), hidden, planes, dropout)
            for d in islice(cycle(DILATIONS), layers)
        ]
        stages = 1 + max(1, attention_layers)
        boundaries = [layers * i // stages for i in range(stages + 1)]
        self.stages = nn.ModuleList(Stage(blocks[start:end]) for start, end in pairwise(boundaries))

        self.attentions = nn.ModuleList(
            SupportAttention(planes, heads, area * channels) for _ in range(attention_layers if shots else 0)
        )
        if shots:
            self.from_trunk = Conv(area * planes, planes, bias=False)
            self.from_pixels = Conv(area * channels, planes, (3, 3), padding=1, gain=2)
            self.encoder = nn.Sequential(
                *(
                    Block(Conv(planes, hidden, (3, 3), padding=1, bias=False), hidden, planes, dropout)
                    for _ in range(encoder_layers)
                )
            )
            self.average = Conv(planes, area * planes, bias=False, gain=0) if averaged else None
            self.shot_count_embedding = nn.Parameter(
                # Means and softmaxes discard the support set size, so it is embedded separately.
                torch.zeros(planes)
            )

        anchors = NEIGHBOUR_ANCHOR_COUNT + len(self.attentions) * heads * area
        self.head = (
            CategoricalHead(planes, channels, levels)
            if levels == 2
            else MixtureHead(planes, channels, levels, anchors)
        )

    def get_level_values(self) -> Tensor:
        return get_bin_centres(self.levels, self.rows)

    def build_other_estimators(self) -> dict[str, DensityModel]:
        order_count = count_orders(self)
        return {f"orders{order_count}": OrderMixture(self, order_count)} if self.transform_labels else {}

    def condition(self, support: Tensor | None, label: Tensor | None) -> Context:
        if support is None:
            return self._build_context(range(1), label)
        x, shots = self.embed(support), support.shape[1]
        features = self._compute_unconditioned_features(x.flatten(0, 1)).unflatten(0, x.shape[:2])
        return self._build_context(range(shots, shots + 1), label, features, x)

    def read_above(self, above: Tensor, context: Context, cache: Cache | None) -> list[Tensor]:
        bias, rotation = (select_rows(x, cache) for x in (context.bias, context.rotation))
        return [self._embed_above(above, cache), above, bias, rotation]

    def read_left(self, left: Tensor, links: list[Tensor], context: Context, cache: Cache | None) -> Tensor:
        above_features, above, bias, rotation = links
        x = self._run_first_stage(above_features, left, cache)
        return self._run_later_stages(x, left, above, context._replace(bias=bias, rotation=rotation), cache)

    def loss(self, episodes: Episodes) -> Tensor:
        """Score each image given the earlier ones in its episode: one pass trains all support set sizes."""
        images, support, label = episodes
        if support is None or not self.chained:
            return super().loss(episodes)
        # [E,1+S,C,H,W]
        chain = torch.cat([support.expand(len(images), -1, -1, -1, -1), images[:, None]], dim=1)
        size, x = chain.shape[:2], self.embed(chain.flatten(0, 1))
        features = self._compute_unconditioned_features(x)
        labels = None if label is None else label[:, None].expand(size).flatten()
        supports = (y.unflatten(0, size)[:, :-1] for y in (features, x))
        context = self._build_context(range(size[1]), labels, *supports)
        features = self._run_later_stages(features, shift_right(x), shift_down(x), context, None)
        log_probs = self.head.score_observed(features, x, chain.flatten(0, 1))
        nll = -log_probs.mean((1, 2)).view(size) / self.shape[0]

        # A small group repeats support images, and predicting a duplicate would only train copying.
        is_duplicate = (chain[:, :, None] == chain[:, None]).flatten(3).all(3).tril(-1).any(2)
        loss_mask = F.pad(~is_duplicate[:, :-1], (0, 1), value=True)
        return (nll * loss_mask).sum() / loss_mask.sum()

    def _embed_above(self, above: Tensor, cache: Cache | None) -> Tensor:
        x = self.above(above, cache)
        return x + (select_rows(self.rows, cache) + self.columns).to(x.dtype)

    def _run_first_stage(self, above_features: Tensor, left: Tensor, cache: Cache | None) -> Tensor:
        return self.stages[0](above_features + self.left(left, cache), cache)

    def _compute_unconditioned_features(self, x: Tensor) -> Tensor:
        """Run the first stage on complete images `x` [B,H,W,C]."""
        return self._run_first_stage(self._embed_above(shift_down(x), None), shift_right(x), None)

    def _run_later_stages(
        self, x: Tensor, left: Tensor, above: Tensor, context: Context, cache: Cache | None
    ) -> Tensor:
        """Return the head's features [B,h,w,planes], followed by the anchors for a mixture head."""
        x = x + context.bias.to(x.dtype)
        attended_pixels = []
        for i, stage in enumerate(self.stages[1:]):
            if context.memories:
                x, pixels = self.attentions[i](x, context.rotation, context.memories[i], context.shots)
                attended_pixels.append(pixels)
            x = stage(x, cache)
        if not isinstance(self.head, MixtureHead):
            return normalise_features(x)
        anchors = torch.cat([left, above, *[(left + above) / 2] * 2, *attended_pixels], dim=-1)
        # Without a support set, these anchors are 0 (grey).
        padding = self.head.anchors * self.shape[0] - anchors.shape[-1]
        return F.pad(torch.cat([normalise_features(x), anchors], dim=-1), (0, padding))

    def _build_context(
        self, shots: range, label: Tensor | None, features: Tensor | None = None, x: Tensor | None = None
    ) -> Context:
        """Build the context from support `features` [E,S,H,W,planes] and support pixels `x` [E,S,H,W,C]."""
        bias = self.rows.new_zeros(1, 1, 1, 1)
        if self.labels is not None:  # Transform label 0 denotes the untransformed images.
            bias = self.labels[:1] if label is None else self.labels.index_select(0, label)
        memories = []
        if features is not None and x is not None:
            features, pixels = (
                self._fold_key_blocks(y.flatten(0, 1)) for y in (normalise_features(features), x)
            )
            encoded = normalise_features(self.encoder(self.from_trunk(features) + self.from_pixels(pixels)))
            rotation = self._compute_rotation(self.key_stride)
            memories = [
                cast(SupportAttention, attention).compute_key_values(encoded, pixels, rotation, len(x))
                for attention in self.attentions
            ]
            bias = bias + self._summarise_support(encoded.unflatten(0, x.shape[:2]), shots)
        return Context(shots, bias.expand(-1, *self.shape[1:], -1), self._compute_rotation(1), memories)

    def _summarise_support(self, encoded: Tensor, shots: range) -> Tensor:
        """Embed each target's support set size and per-position mean: [E * len(shots),H,W,planes]."""
        counts = torch.arange(shots.start, shots.stop, device=self.device, dtype=self.rows.dtype)[:, None]
        count_embedding = counts / (1 + counts) * self.shot_count_embedding
        count_embedding = count_embedding.repeat(len(encoded), 1)[:, None, None]
        if self.average is None:
            return count_embedding
        mean_weights = (torch.arange(encoded.shape[1], device=self.device) < counts) / counts.clamp(min=1)
        means = (mean_weights @ encoded.flatten(2)).view(-1, *encoded.shape[2:])
        summary = self.average(means)
        if self.key_stride == 2:
            summary = unfold_blocks(summary.unflatten(3, (4, -1)), *self.shape[1:])
        return summary + count_embedding.to(summary.dtype)

    def _fold_key_blocks(self, x: Tensor) -> Tensor:
        return x if self.key_stride == 1 else fold_blocks(x).flatten(3)

    def _compute_rotation(self, stride: int) -> Tensor:
        return compute_rotations(*self.shape[1:], stride, frequency_scale=float(self.rotary), like=self.rows)
