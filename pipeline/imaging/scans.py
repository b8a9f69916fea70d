"""Segmentation of strokes in a scanned or photographed page, robust to noise, shadows and uneven light."""

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

from pixelshot.pipeline.imaging.strokes import extract_binary_ink

MAX_WORKING_SIZE = 1600  # A larger scan is downscaled, which weakens faint lines but also noise.
THUMBNAIL_SIZE = 128
WINDOW_FRACTIONS = (1 / 81, 1 / 27, 1 / 9, 1 / 3)  # Window size / longer side. Wider is background.
MIN_CONTRAST = 16  # The ink-background difference, in grey levels.
MIN_CONTRAST_TO_NOISE = 7  # The same difference, in median absolute deviations of the noise.
MAX_SHADING_FRACTION = 0.032  # The fraction of pixels that are neither background nor stroke.
MAX_HUE_DEVIATION = 0.03  # The variation of a channel's share of the intensity across the background.
MAX_BLUR_FRACTION = 0.25  # The fraction of a two-tone drawing's pixels that match neither tone.
MIN_RULED_LINE_LENGTH = 13  # In thumbnail pixels: the maximum run length of a tilted line in one row.


def extract_scan_ink(image: Image.Image) -> np.ndarray | None:
    """Return the ink mask, bool [h,w], of the RGB `image`, or None if it is a photo."""
    image = image.reduce(-(-max(image.size) // MAX_WORKING_SIZE))
    grey = np.asarray(image.convert("L", (1 / 3, 1 / 3, 1 / 3, 0)))
    if (ink := _extract_two_tone_ink(grey)) is not None:
        return ink
    window = 0.0
    for is_cropped in (False, True):
        window, is_light = _estimate_window(grey, is_cropped, min_window=window)
        page = ImageOps.invert(image) if is_light else image
        ink = _threshold_darkness(_compute_darkness(np.asarray(page), window, is_cropped))
        # Ink at the edges indicates a tight crop, in which dark regions along the edges are also ink.
        if _crop_margin(ink, margin=0.02).sum() >= 0.99 * ink.sum():
            break
    thumbnail = np.asarray(page.reduce(-(-max(page.size) // THUMBNAIL_SIZE)))
    return None if _is_photo(thumbnail, window, is_cropped) else ink


def _extract_two_tone_ink(grey: np.ndarray) -> np.ndarray | None:
    """Return the ink mask if it touches every edge and `grey` has two tones, except at stroke boundaries.

    Only in that case can a stroke along an entire edge be distinguished from the surface under the page.
    """
    dark = grey < (int(grey.min()) + int(grey.max())) / 2
    ink = extract_binary_ink(dark)
    if not all(side.any() for side in (ink[0], ink[-1], ink[:, 0], ink[:, -1])):
        return None
    tones = np.where(dark, np.percentile(grey[dark], 25), np.percentile(grey[~dark], 75))
    is_off_tone = np.abs(grey - tones) > MIN_CONTRAST
    kernel_size = 5 + max(grey.shape) // 50
    is_boundary = ndimage.morphological_gradient(ink.view(np.uint8), kernel_size, mode="constant") > 0
    outlier_count = (is_off_tone & ~is_boundary).sum()
    return ink if is_off_tone.mean() < MAX_BLUR_FRACTION and outlier_count < _get_noise_area(grey) else None


def _estimate_window(grey: np.ndarray, is_cropped: bool, min_window: float) -> tuple[float, bool]:
    """Return a window fraction wider than the strokes, and whether they are lighter than the background.

    The window must be only slightly wider, or shadows and gaps between strokes are detected as strokes.
    """
    previous_contrast = previous_area = 0.0
    for window in (fraction for fraction in WINDOW_FRACTIONS if fraction >= min_window):
        # A gap can be as narrow as a stroke, but it is closer to the local mean.
        residual = grey - ndimage.uniform_filter(grey, int(3 * window * max(grey.shape)) | 1, np.int16)
        dark = np.minimum(_compute_darkness(grey[..., None], window, is_cropped), -residual).clip(0)
        light = np.minimum(_compute_darkness(255 - grey[..., None], window, is_cropped), residual).clip(0)
        is_light = bool(np.power(light, 3.0).sum() > np.power(dark, 3.0).sum())
        darkness = light if is_light else dark
        stroke_contrast = _estimate_stroke_contrast(darkness)
        area = float((darkness > stroke_contrast / 2).sum())
        # Stop when widening adds little contrast and area. A narrow window finds only the stroke tips.
        if previous_contrast > max(MIN_CONTRAST, 0.75 * stroke_contrast) and previous_area > 0.5 * area:
            break
        previous_contrast, previous_area = stroke_contrast, area
    return window, is_light


def _estimate_background(shades: np.ndarray, window: float, is_cropped: bool) -> np.ndarray:
    """Remove the dark regions narrower than `window` from `shades` [h,w] by morphological closing.

    A dark border is extended beyond the edge, and so counts as background, unless `is_cropped`.
    """
    radius = int(window * max(shades.shape) / 2) + 1
    padded = np.pad(shades, radius, "reflect" if is_cropped else "edge")
    return ndimage.grey_closing(padded, 2 * radius + 1)[radius:-radius, radius:-radius]


def _compute_darkness(pixels: np.ndarray, window: float, is_cropped: bool) -> np.ndarray:
    """Return how far `pixels` [h,w,C] are below the background, as the maximum over channels: [h,w]."""
    channel_darkness = [
        _estimate_background(shades, window, is_cropped) - shades for shades in np.moveaxis(pixels, -1, 0)
    ]
    darkness = np.maximum.reduce(channel_darkness).astype(np.int16)
    return darkness - int(np.median(darkness))  # The background estimate follows the noise peaks.


def _get_noise_area(pixels: np.ndarray) -> int:
    """Return a pixel count above the area of noise specks and below the area of a drawing."""
    return max(pixels.shape) // 4 + 1


def _estimate_stroke_contrast(darkness: np.ndarray) -> float:
    """Return the maximum of `darkness`, ignoring as many pixels as noise specks can cover."""
    count = _get_noise_area(darkness)
    return float(np.partition(darkness.ravel(), -count)[-count])


def _threshold_darkness(darkness: np.ndarray) -> np.ndarray:
    """Mask the pixels above both the noise and half the stroke contrast, which excludes most ruled lines."""
    noise_threshold = MIN_CONTRAST_TO_NOISE * float(np.median(np.abs(darkness)))
    return darkness > max(MIN_CONTRAST, noise_threshold, _estimate_stroke_contrast(darkness) / 2)


def _crop_margin(pixels: np.ndarray, margin: float) -> np.ndarray:
    rows, columns = (int(margin * side) for side in pixels.shape[:2])
    return pixels[rows : pixels.shape[0] - rows, columns : pixels.shape[1] - columns]


def _find_ruled_lines(foreground: np.ndarray) -> np.ndarray:
    """Mask the long, thin horizontal and vertical lines in `foreground`."""
    thin = foreground & ~ndimage.grey_opening(foreground, 3)
    horizontal = ndimage.grey_opening(thin, (1, MIN_RULED_LINE_LENGTH))
    return horizontal | ndimage.grey_opening(thin, (MIN_RULED_LINE_LENGTH, 1))


def _is_photo(thumbnail: np.ndarray, window: float, is_cropped: bool) -> bool:
    """Classify `thumbnail`. A drawing has strokes, a background of one hue, and little other shading."""
    window = max(window, 1 / 9)
    darkness = _compute_darkness(thumbnail, window, is_cropped)
    stroke_contrast = np.percentile(darkness, 99.5)
    strokes = ndimage.binary_dilation(darkness > stroke_contrast / 2, np.ones((3, 3)))
    foreground = darkness > max(MIN_CONTRAST, stroke_contrast / 8)
    shading = foreground & ~strokes
    unruled_shading = shading & ~_find_ruled_lines(foreground)
    if unruled_shading.sum() < shading.sum() / 2:  # A photo has straight lines too, but mostly other shading.
        shading = unruled_shading

    channels = np.moveaxis(thumbnail, -1, 0)
    background = np.stack([_estimate_background(shades, window, is_cropped) for shades in channels], axis=-1)
    intensity = _crop_margin(background, margin=0.15).reshape(-1, 3) + 32.0  # Near black, hue is only noise.
    hue = intensity / intensity.sum(-1, keepdims=True)
    hue_deviation = np.percentile(np.abs(hue - np.median(hue, axis=0)).max(-1), 95)
    return bool(shading.mean() > MAX_SHADING_FRACTION or hue_deviation > MAX_HUE_DEVIATION)
