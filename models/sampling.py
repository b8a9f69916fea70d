"""Raster-order models, whose forward pass both scores complete images and samples incrementally."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pixelshot.models.base import AutoregressiveModel, Episodes, SamplingInputs
from pixelshot.models.layers.conv import Cache, shift_down, shift_right
from pixelshot.models.layers.heads import Head
from pixelshot.models.ops.cuda_graph import GraphedFunction

MAX_SPECULATIVE_BATCH_SIZE = 8
# The limit on batch size x width. Above it, resampling entire rows costs more than the launches it saves.
MAX_GRAPHED_PIXELS = 2**14


class RasterModel(AutoregressiveModel):
    """An autoregressive model ordered by row, then column, then channel.

    Subclasses set `head` and implement `condition`, `read_above` and `read_left`. Their inputs are already
    shifted, so no position contains its own pixel. They pass `cache` to their causal convolutions, and
    otherwise run the same code for scoring and sampling.

    For small batches of binary images, call overhead exceeds the arithmetic, so sampling is speculative: it
    guesses the remainder of the row, samples it in one pass, and accepts the pixels whose inputs were guessed
    correctly. The noise is fixed, so the result equals that of pixel-by-pixel sampling. The GPU fast path
    resamples entire rows in the same way, as one CUDA graph, so `read_left` must receive every row-dependent
    value through `links`.
    """

    head: Head

    @abstractmethod
    def condition(self, support: Tensor | None, label: Tensor | None) -> Any:
        """Compute all values that do not depend on the target image.

        Args:
            support: uint8 [B,S,C,H,W], [1,S,C,H,W] if shared, or None.
            label: int64 [B], [1] if shared, or None.

        Returns:
            The `context` argument of `read_above` and `read_left`.
        """

    @abstractmethod
    def read_above(self, above: Tensor, context: Any, cache: Cache | None) -> list[Tensor]:
        """Compute the feature maps that depend only on earlier rows.

        Args:
            above: The embedded pixel above each position, [B,h,W,C]; h is H in scoring and 1 in sampling.
            context: The result of `condition`.
            cache: The sampler's state, or None in scoring.

        Returns:
            The `links` argument of `read_left`: feature maps [B,h,W,...].
        """

    @abstractmethod
    def read_left(self, left: Tensor, links: list[Tensor], context: Any, cache: Cache | None) -> Tensor:
        """Compute the head's features.

        Args:
            left: The embedded pixel to the left of each position, [B,h,w,C].
            links: The result of `read_above`, restricted to the same w columns.
            context: The result of `condition`.
            cache: The sampler's state, or None in scoring.

        Returns:
            Features [B,h,w,F].
        """

    def conditionals(self, episodes: Episodes) -> Tensor:
        return self.head.score_all_channels(*self.compute_features(episodes))

    def compute_pixel_log_probs(self, episodes: Episodes) -> Tensor:
        return self.head.score_observed(*self.compute_features(episodes), episodes.images)

    def compute_features(self, episodes: Episodes) -> tuple[Tensor, Tensor]:
        """Return the head's features [B,H,W,F] and the embedded target images [B,H,W,C]."""
        context = self.condition(episodes.support, episodes.label)
        x = self.embed(episodes.images)
        links = self.read_above(shift_down(x), context, None)
        return self.read_left(shift_right(x), links, context, None), x

    def run_sampler(self, inputs: SamplingInputs, support: Tensor | None, label: Tensor | None) -> Tensor:
        context = self.condition(support, label)
        count, channels, height, width = inputs.noise.shape
        images = torch.zeros_like(inputs.noise, dtype=torch.uint8)
        row_levels, level_values = images[:, :, 0].clone(), self.get_level_values()
        padded_row = level_values.new_zeros(count, 1, 1 + width, channels)  # Padded on the left.
        row_pixels = padded_row[:, :, 1:]  # Holds the previous row, which is the initial guess.
        cache, predict = Cache(width), self.head.get_sampling_head()

        def sample_span(length: int, noise: Tensor, fixed_levels: Tensor | None, *links: Tensor) -> None:
            """Sample `length` pixels from `cache.column` on. `noise` and `fixed_levels` are [B,C,W]."""
            left, pixels, *span_links = (
                x.narrow(2, cache.column, length) for x in (padded_row, row_pixels, *links)
            )
            features = self.read_left(left, span_links, context, cache)
            for channel in range(channels):
                index = slice(None), channel, slice(cache.column, cache.column + length)
                log_probs = predict(features, pixels, channel)[:, 0]
                span_inputs = SamplingInputs(noise, inputs.temperature, fixed_levels)[index]
                row_levels[index] = levels = span_inputs.select_levels(log_probs)
                pixels[:, 0, :, channel] = level_values[levels]

        if self.use_fast_path and images.is_cuda and count * width <= MAX_GRAPHED_PIXELS:
            graphed = GraphedFunction(partial(sample_span, width), images.device, warm_up_count=1)
            sample_row = partial(_resample_to_fixed_point, graphed, row_pixels)
        else:
            speculative = (
                images.is_cpu and (channels, self.levels) == (1, 2) and count <= MAX_SPECULATIVE_BATCH_SIZE
            )
            sample_row = partial(_sample_left_to_right, sample_span, row_pixels, cache, speculative)
        with torch.inference_mode():
            for row in range(height):
                row_inputs = inputs[:, :, row]
                sample_row(
                    row_inputs.noise,
                    row_inputs.fixed_levels,
                    *self.read_above(row_pixels.clone(), context, cache),
                )
                images[:, :, row] = row_levels
                cache.advance_row()
        return images

    def pixel_order(self) -> Tensor:
        channels, height, width = self.shape
        return torch.arange(height * width * channels).view(height, width, channels).permute(2, 0, 1)


def _sample_left_to_right(
    sample_span: Callable[..., None],
    row_pixels: Tensor,
    cache: Cache,
    speculative: bool,
    *inputs: Tensor | None,
) -> None:
    """Fill `row_pixels` [B,1,W,C] pixel by pixel or, if `speculative`, up to each incorrect guess."""
    while (start := cache.column) < cache.width:
        guess = row_pixels[:, :, start:].clone() if speculative else None
        sample_span(cache.width - start if speculative else 1, *inputs)
        cache.column += 1 if guess is None else _count_accepted(row_pixels[:, :, start:], guess)


def _resample_to_fixed_point(
    sample_row: Callable[..., None], row_pixels: Tensor, *inputs: Tensor | None
) -> None:
    """Resample `row_pixels` [B,1,W,C] until it is unchanged. After pass i, at least i pixels are final."""
    for _ in range(row_pixels.shape[2]):
        guess = row_pixels.clone()
        sample_row(*inputs)
        if torch.equal(row_pixels, guess):
            return


def _count_accepted(pixels: Tensor, guess: Tensor) -> int:
    """Count the `pixels` [B,1,w,1] with correct inputs: up to and including the first incorrect guess."""
    return 1 + int((pixels == guess).all(0).flatten()[:-1].cumprod(0).sum())
