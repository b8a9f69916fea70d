"""Extraction of a drawing's ink mask, for any stroke colour and background."""

import numpy as np
from PIL import Image

from pixelshot.pipeline.imaging.image_files import composite_alpha
from pixelshot.pipeline.imaging.strokes import extract_binary_ink

MAX_UNIFORM_RANGE = 16  # Pixels within this range of grey levels count as one shade.


def remove_alpha(image: Image.Image) -> Image.Image:
    """Composite `image` over a background that matches an opaque page, or contrasts with opaque strokes."""
    if image.mode != "RGBA":
        return image
    grey, alpha = np.moveaxis(np.asarray(image.convert("LA")), -1, 0)
    visible = alpha > alpha.max() // 2
    if not visible.any():
        return composite_alpha(image, 255)
    shades, box_area = grey[visible], visible.any(0).sum() * visible.any(1).sum()
    shade = int(np.median(shades))
    is_page = shades.size > box_area / 2 and np.ptp(shades) > MAX_UNIFORM_RANGE
    return composite_alpha(image, shade if is_page else 0 if shade > 127 else 255)


def find_ink(image: Image.Image) -> np.ndarray | None:
    """Return the ink mask, bool [h,w], of the RGB `image`, or None for a photo. Large scans are reduced."""
    if colours := image.getcolors(2):
        lighter_colour = max(np.array([colour for _, colour in colours], np.uint8), key=np.sum)
        return extract_binary_ink((np.asarray(image) != lighter_colour).any(-1))
    from pixelshot.pipeline.imaging.scans import extract_scan_ink  # SciPy is slow to import.

    return extract_scan_ink(image)
