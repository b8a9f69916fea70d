"""Multiscale PixelCNN (Reed et al. 2017), conditioned as in Reed et al. (2018, section 4.3)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from pixelshot.models.base import AutoregressiveModel, Episodes, SamplingInputs, require_at_least
from pixelshot.models.layers.conditioning import Conditioner, Context
from pixelshot.models.layers.conv import Conv, add_bias, fold_blocks, unfold_blocks
from pixelshot.models.layers.gated import apply_gate
from pixelshot.models.layers.heads import CategoricalHead, Head
from pixelshot.models.pixelcnn import PixelCNN

# Pixel groups of a 2x2 block: top right, bottom left, bottom right. Group 0 comes from the lower scale.
NEW_GROUPS = range(1, 4)


class MultiscalePixelCNN(AutoregressiveModel):
    """A PixelCNN generates a subsampled image, and each upscaler doubles it in three parallel steps.

    A lower scale is a subsample of the next, not an average, so the likelihood is exact. Each scale is
    conditioned on the support set at that scale. The defaults are the paper's sizes for Products.
    """

    def __init__(
        self,
        shape: Sequence[int] = (3, 32, 32),
        levels: int = 256,
        shots: int = 3,
        classes: int = 0,
        attention: bool = False,
        scales: int = 3,
        layers: int = 12,
        upscaler_layers: int = 18,
        planes: int = 128,
        head_planes: int = 512,
        encoder_planes: int = 64,
        embedding: int = 128,
        dense_block: int = 0,
    ) -> None:
        super().__init__(shape, levels, range(shots, shots + 1), classes)
        require_at_least(2, scales=scales, upscaler_layers=upscaler_layers)
        self.strides = [2**scale for scale in reversed(range(scales))]
        channels, height, width = self.shape
        base_shape, *upscaled_shapes = [
            (channels, -(-height // step), -(-width // step)) for step in self.strides
        ]
        self.base = PixelCNN(
            base_shape,
            levels,
            shots,
            classes,
            attention,
            layers,
            planes,
            head_planes,
            encoder_planes,
            embedding,
            dense_block=dense_block,
        )
        conditioner = partial(
            Conditioner,
            shots=shots,
            classes=classes,
            planes=planes,
            gates=upscaler_layers,
            readers=upscaler_layers - upscaler_layers // 2 if attention else 0,
            encoder_planes=encoder_planes,
            embedding=embedding,
        )
        upscalers = (
            Upscaler(channels, levels, upscaler_layers, planes, head_planes, conditioner(size))
            for size in upscaled_shapes
        )
        self.upscalers = cast(Sequence[Upscaler], nn.ModuleList(upscalers))
        self.reach = min(self.base.reach * self.strides[0], 2 * upscaler_layers)

    def conditionals(self, episodes: Episodes) -> Tensor:
        def score_all_levels(head: Head, features: Tensor, images: Tensor) -> Tensor:
            return head.score_all_channels(features, self.embed(images)).movedim(1, 3)

        return self._run_scales(episodes, score_all_levels).movedim(3, 1)

    def compute_pixel_log_probs(self, episodes: Episodes) -> Tensor:
        return self._run_scales(
            episodes, lambda head, features, images: head.score_observed(features, self.embed(images), images)
        )

    def run_sampler(self, inputs: SamplingInputs, support: Tensor | None, label: Tensor | None) -> Tensor:
        images = torch.zeros_like(inputs.noise, dtype=torch.uint8)
        step = self.strides[0]
        images[..., ::step, ::step] = self.base.run_sampler(
            inputs[..., ::step, ::step], _subsample_images(support, step), label
        )
        for upscaler, step in zip(self.upscalers, self.strides[1:], strict=True):
            context = self._build_context(upscaler, step, support, label)
            for group in NEW_GROUPS:
                blocks = fold_blocks(self.embed(images[..., ::step, ::step]))
                features = upscaler(blocks, range(group, group + 1), context)[:, 0]
                index = _get_group_index(step, group)
                pixels = images[index]
                if not pixels.numel():
                    continue
                features = features[:, : pixels.shape[2], : pixels.shape[3]]
                for channel in range(self.shape[0]):
                    log_probs = upscaler.head(features, self.embed(pixels), channel)
                    pixels[:, channel] = inputs[index][:, channel].select_levels(log_probs)
        return images

    def pixel_order(self) -> Tensor:
        order = torch.zeros(self.shape, dtype=torch.long)
        order[:, :: self.strides[0], :: self.strides[0]] = self.base.pixel_order()
        for step in self.strides[1:]:
            for group in NEW_GROUPS:
                order[_get_group_index(step, group)] = (
                    order.max() + 1 + torch.arange(self.shape[0])[:, None, None]
                )
        return order

    def _run_scales(self, episodes: Episodes, apply_head: Callable[[Head, Tensor, Tensor], Tensor]) -> Tensor:
        """Return [B,H,W,...]. `apply_head` maps a head, its features and uint8 pixels to [B,h,w,...]."""
        images, support, label = episodes
        step = self.strides[0]
        base_episodes = Episodes(images[..., ::step, ::step], _subsample_images(support, step), label)
        outputs = apply_head(
            self.base.head, self.base.compute_features(base_episodes)[0], base_episodes.images
        )
        for upscaler, step in zip(self.upscalers, self.strides[1:], strict=True):
            scaled = images[..., ::step, ::step]
            context = self._build_context(upscaler, step, support, label)
            features = upscaler(fold_blocks(self.embed(scaled)), NEW_GROUPS, context)
            groups = fold_blocks(scaled.movedim(1, 3))[:, :, :, 1:].permute(0, 3, 4, 1, 2)  # [B,3,C,h,w]
            new_outputs = apply_head(upscaler.head, features.flatten(0, 1), groups.flatten(0, 1))
            blocks = torch.stack([outputs, *new_outputs.unflatten(0, groups.shape[:2]).unbind(1)], dim=3)
            outputs = unfold_blocks(blocks, *scaled.shape[2:])
        return outputs

    def _build_context(
        self, upscaler: "Upscaler", step: int, support: Tensor | None, label: Tensor | None
    ) -> Context:
        return upscaler.conditioner(
            None if support is None else self.embed(support[..., ::step, ::step]), label
        )


class Upscaler(nn.Module):
    """Gated residual layers over the grid of 2x2 blocks, shared by all three groups."""

    def __init__(
        self, channels: int, levels: int, layers: int, planes: int, head_planes: int, conditioner: Conditioner
    ) -> None:
        super().__init__()
        self.conditioner = conditioner
        self.stem = Conv(4 * (channels + 1), planes, (3, 3), padding=1)
        self.convs = nn.ModuleList(Conv(planes, 2 * planes, (3, 3), padding=1) for _ in range(layers))
        self.residuals = nn.ModuleList(Conv(planes, planes) for _ in range(layers))
        self.penultimate = Conv(planes, head_planes)
        self.head = CategoricalHead(head_planes, channels, levels)

    def forward(self, blocks: Tensor, groups: range, context: Context) -> Tensor:
        """Map `blocks` [B,h,w,4,C] to features [B,G,h,w,F]; each group depends only on earlier groups."""
        group_indices = torch.arange(4, device=blocks.device)
        is_visible = group_indices < group_indices[groups.start : groups.stop, None]
        with_mask = torch.cat([blocks, torch.ones_like(blocks[..., :1])], dim=-1)  # Appends a mask channel.
        x = self.stem((with_mask[:, None] * is_visible[:, None, None, :, None]).flatten(0, 1).flatten(3))
        middle, attention_biases = len(self.convs) // 2, []
        for i, (conv, residual) in enumerate(zip(self.convs, self.residuals, strict=True)):
            if i == middle:
                attention_biases = self.conditioner.compute_attention_biases(x, context)
            y = conv(x) + attention_biases[i - middle] if attention_biases else conv(x)
            if context.biases:
                y = add_bias(y.unflatten(0, (-1, len(groups))).flatten(1, 2), context.biases[i]).view_as(y)
            x = x + residual(apply_gate(y))
        return self.penultimate(x).unflatten(0, (-1, len(groups)))


def _subsample_images(images: Tensor | None, step: int) -> Tensor | None:
    return None if images is None else images[..., ::step, ::step]


def _get_group_index(step: int, group: int) -> tuple[Any, ...]:
    """Return the index of pixel `group` in every 2x2 block, at the scale with stride `step`."""
    return ..., slice(step * (group // 2), None, 2 * step), slice(step * (group % 2), None, 2 * step)


multiscale = partial(MultiscalePixelCNN)
attention_multiscale = partial(MultiscalePixelCNN, attention=True)
