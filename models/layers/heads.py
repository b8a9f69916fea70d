"""Output heads, which map a pixel's features to a distribution over its levels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pixelshot.models.layers.conv import Conv
from pixelshot.models.ops.precision import disable_autocast, promote_to_float32
from pixelshot.models.ops.target_log_prob import TargetLogProb


class Head(nn.Module, ABC):
    channels: int

    @abstractmethod
    def forward(self, features: Tensor, pixels: Tensor, channel: int) -> Tensor:
        """Map `features` [B,h,w,F] and `pixels` [B,h,w,C] to `channel`'s log-probabilities [B,h,w,levels]."""

    def get_sampling_head(self) -> Callable[[Tensor, Tensor, int], Tensor]:
        """Return `forward`, with the terms that depend only on the weights precomputed."""
        return self

    def score_all_channels(self, features: Tensor, pixels: Tensor) -> Tensor:
        """Return the log-probabilities of all channels and levels: [B,C,h,w,levels]."""
        return torch.stack([self(features, pixels, channel) for channel in range(self.channels)], dim=1)

    @abstractmethod
    def score_observed(self, features: Tensor, pixels: Tensor, images: Tensor) -> Tensor:
        """Return the log-probabilities [B,h,w] of uint8 `images` [B,C,h,w], whose embedding is `pixels`."""


class CategoricalHead(Head):
    """A softmax per channel, conditioned on the earlier channels: green on red, and blue on both.

    With more than two levels, the logits are parameterised in a cosine basis over the levels. The basis is
    complete, so any softmax is representable, but neighbouring levels share gradients and train much faster.
    """

    cosines: Tensor | None

    def __init__(self, features: int, channels: int, levels: int) -> None:
        super().__init__()
        self.channels = channels
        self.earlier = nn.ModuleList(Conv(channel, features, bias=False) for channel in range(1, channels))
        uses_cosine_basis = levels > 2
        logits = (Conv(features, levels, gain=0.1 if uses_cosine_basis else 1) for _ in range(channels))
        self.logits = cast(Sequence[Conv], nn.ModuleList(logits))
        self.register_buffer(
            "cosines", _build_cosine_basis(levels) if uses_cosine_basis else None, persistent=False
        )

    def forward(self, features: Tensor, pixels: Tensor, channel: int) -> Tensor:
        x, layer = self._compute_hidden(features, pixels, channel), self.logits[channel]
        if self.cosines is None:
            return promote_to_float32(layer(x)).log_softmax(-1)
        # A sharp peak is a sum of large terms that nearly cancel, which needs float32.
        with disable_autocast(x):
            return (layer(promote_to_float32(x)) @ self.cosines).log_softmax(-1)

    def get_sampling_head(self) -> Callable[[Tensor, Tensor, int], Tensor]:
        if not self._is_foldable:
            return self
        folded = [self._fold_basis(channel) for channel in range(self.channels)]

        def predict(features: Tensor, pixels: Tensor, channel: int) -> Tensor:
            x = promote_to_float32(self._compute_hidden(features, pixels, channel))
            with disable_autocast(x):
                return F.linear(x, *folded[channel]).log_softmax(-1)

        return predict

    def score_observed(self, features: Tensor, pixels: Tensor, images: Tensor) -> Tensor:
        log_probs = [
            self._compute_target_log_prob(features, pixels, channel, level)
            for channel, level in enumerate(images.long()[..., None].unbind(1))
        ]
        return torch.cat(log_probs, dim=-1).sum(-1)

    def _compute_target_log_prob(
        self, features: Tensor, pixels: Tensor, channel: int, level: Tensor
    ) -> Tensor:
        if not self._is_foldable:
            return self(features, pixels, channel).gather(-1, level)
        x = self._compute_hidden(features, pixels, channel)
        with disable_autocast(x):
            return TargetLogProb.apply(x, *self._fold_basis(channel), level)

    @property
    def _is_foldable(self) -> bool:
        # Per-episode weights have 3 axes.
        return self.cosines is not None and self.logits[0].weight.dim() == 2

    def _fold_basis(self, channel: int) -> tuple[Tensor, Tensor]:
        """Fold the cosine basis into `channel`'s weight and bias, which lowers the cost per pixel."""
        layer = self.logits[channel]
        assert self.cosines is not None
        assert layer.bias is not None
        with disable_autocast(self.cosines):
            return self.cosines.T @ layer.weight, layer.bias @ self.cosines

    def _compute_hidden(self, features: Tensor, pixels: Tensor, channel: int) -> Tensor:
        return (features + self.earlier[channel - 1](pixels[..., :channel]) if channel else features).relu()


class MixtureHead(Head):
    """A mixture of discretised logistics (Salimans et al. 2017), each centred near an anchor.

    An anchor is a prediction of the pixel, such as a neighbouring pixel or an attention output. The network
    copies an anchor exactly by reducing that component's scale. Anchors [B,h,w,anchors * C] are concatenated
    after the features and, like the pixels, use the scale of `get_bin_centres`.
    """

    def __init__(self, features: int, channels: int, levels: int, anchors: int) -> None:
        super().__init__()
        self.channels, self.levels, self.anchors = channels, levels, anchors
        # A component has a weight, each channel's offset and scale, and a slope for each pair of channels.
        self.sizes = [1, channels, channels, channels * (channels - 1) // 2]
        self.components = Conv(features, anchors * sum(self.sizes), gain=0.1)

    def forward(self, features: Tensor, pixels: Tensor, channel: int) -> Tensor:
        weights, means, inverse_scales = self._compute_components(features, pixels)
        observed_log_masses = self._compute_log_masses(pixels[..., None, :], means, inverse_scales)
        earlier_log_masses = observed_log_masses[..., :channel].sum(-1)
        bin_centres = get_bin_centres(self.levels, pixels)
        masses = self._compute_log_masses(
            bin_centres, means[..., channel, None], inverse_scales[..., channel, None]
        )
        return ((weights + earlier_log_masses).log_softmax(-1)[..., None] + masses).logsumexp(-2)

    def score_observed(self, features: Tensor, pixels: Tensor, images: Tensor) -> Tensor:
        weights, means, inverse_scales = self._compute_components(features, pixels)
        log_masses = self._compute_log_masses(pixels[..., None, :], means, inverse_scales)
        return (weights + log_masses.sum(-1)).logsumexp(-1)

    def _compute_components(self, features: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return log weights [B,h,w,K], and means and inverse scales [B,h,w,K,C] given earlier channels."""
        features, anchors = features.tensor_split([-self.anchors * self.channels], dim=-1)
        outputs = promote_to_float32(self.components(features)).unflatten(-1, (self.anchors, -1))
        weights, offsets, inverse_scales, slopes = outputs.split(self.sizes, dim=-1)
        means = anchors.unflatten(-1, (self.anchors, -1)) + offsets / 4
        errors = pixels[..., None, :] - means
        by_channel = slopes.split(list(range(self.channels)), dim=-1)
        shifts = [(slope * errors[..., :channel]).sum(-1) for channel, slope in enumerate(by_channel)]
        return (
            weights[..., 0].log_softmax(-1),
            means + torch.stack(shifts, dim=-1),
            (inverse_scales + 2.5).clamp(-8, 9).exp(),
        )

    def _compute_log_masses(self, values: Tensor, means: Tensor, inverse_scales: Tensor) -> Tensor:
        """Compute a sigmoid difference as a product, avoiding cancellation. End bins include the tails."""
        half_width = 1 / self.levels
        bounded_above, bounded_below = values < 1 - 2 * half_width, values > 2 * half_width - 1
        return (
            F.logsigmoid((values + half_width - means) * inverse_scales) * bounded_above
            + F.logsigmoid((means + half_width - values) * inverse_scales) * bounded_below
            + (-torch.expm1(-2 * half_width * inverse_scales)).log() * (bounded_above & bounded_below)
        )


def get_bin_centres(levels: int, like: Tensor) -> Tensor:
    """Return the centres of `levels` equal bins over [-1, 1]. For 256 levels they are exact in bfloat16."""
    return (2 * torch.arange(levels, dtype=like.dtype, device=like.device) + 1 - levels) / levels


def _build_cosine_basis(levels: int) -> Tensor:
    """Return the DCT basis, [frequency,level], with the higher frequencies scaled down."""
    frequency = torch.arange(levels)[:, None]
    return (
        torch.cos(torch.pi * frequency * (torch.arange(levels) + 0.5) / levels) * 4 / frequency.clamp(min=1)
    )
