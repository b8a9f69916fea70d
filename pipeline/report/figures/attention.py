"""Attention weights overlaid in red on the support set during sampling (Reed et al. 2018, figure 1)."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from pixelshot.models.base import DensityModel, Episodes
from pixelshot.pipeline.imaging.mosaics import build_mosaic, convert_to_rgb
from pixelshot.pipeline.report.figures.sheets import draw_sheet

RED, UNSAMPLED_COLOUR = np.array([1.0, 0.0, 0.0]), np.array([0.85, 0.9, 1.0])
STILL_COUNT, MAX_FRAMES, ANIMATION_HEIGHT = 4, 100, 330


@torch.no_grad()
def draw_attention(model: DensityModel, episodes: Episodes, stills_path: Path, animation_path: Path) -> bool:
    """Write still frames and a GIF of the attention. Return False if `model` has no attention maps.

    A pixel's attention depends only on earlier pixels, so one forward pass over the complete sample
    recovers the attention of every sampling step.
    """
    if episodes.support is None or model.compute_attention_maps(episodes.select(slice(1))) is None:
        return False
    samples = model.sample(len(episodes.images), episodes.support, label=episodes.label, seed=0)
    attention_maps = model.compute_attention_maps(episodes._replace(images=samples))
    assert attention_maps is not None
    support_rgb, samples_rgb = (
        convert_to_rgb(episodes.support, model.levels),
        convert_to_rgb(samples, model.levels),
    )
    _, height, width = model.shape

    def render_frame(pixel_index: int) -> np.ndarray:
        row, column = divmod(pixel_index, width)
        weights = attention_maps[:, row, column].numpy()[..., None]  # [B,S,H,W,1]
        opacity = 0.9 * weights / weights.max(axis=(1, 2, 3), keepdims=True)
        is_sampled = np.arange(height * width).reshape(height, width, 1) < pixel_index
        canvas = np.where(is_sampled, samples_rgb, UNSAMPLED_COLOUR)
        canvas[:, row, column] = RED
        return build_mosaic(
            np.concatenate([support_rgb + opacity * (RED - support_rgb), canvas[:, None]], axis=1)
        )

    positions = [
        (height * (i + 1) // (STILL_COUNT + 1), width * (i + 2) // (STILL_COUNT + 3))
        for i in range(STILL_COUNT)
    ]
    panels = {
        f"Row {row + 1}, column {column + 1}": render_frame(row * width + column) for row, column in positions
    }
    draw_sheet(panels, stills_path, width)

    pixel_indices = np.unique(np.linspace(0, height * width - 1, MAX_FRAMES).round().astype(int))
    frames = [
        Image.fromarray((255 * render_frame(pixel_index)).round().astype(np.uint8))
        for pixel_index in pixel_indices
    ]
    scale = max(1, ANIMATION_HEIGHT // frames[0].height)
    # The default quantizer would merge the few pure red pixels with similar colours in a photo.
    quantized_frames = (frame.quantize(method=Image.Quantize.MAXCOVERAGE) for frame in frames)
    first_frame, *other_frames = (
        ImageOps.scale(frame, scale, Image.Resampling.NEAREST) for frame in quantized_frames
    )
    first_frame.save(animation_path, save_all=True, append_images=other_frames, duration=120, loop=0)
    return True
