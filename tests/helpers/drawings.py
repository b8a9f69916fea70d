"""Test images: Omniglot-style drawings, simulated scans, and photos."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_sample_image

INK_PREPROCESSING = {"kind": "ink", "size": 105, "pool": 4}
# Polylines in the unit square, with no symmetry under flips or rotations.
STROKES = [[(0.1, 0.0), (0.0, 1.0), (0.6, 0.9)], [(0.07, 0.35), (0.9, 0.2), (1.0, 0.65), (0.55, 0.6)]]
QUADRANT_COLOURS = np.array([[[200, 30, 30], [30, 200, 30]], [[30, 30, 200], [220, 220, 40]]], np.uint8)
EXIF_WITH_INVALID_BYTE_ORDER = b"Exif\0\0XX\0*\0\0\0\x08"


def draw_strokes(page_size, corner, extent, stroke_width, seed=None):
    """Return ink coverage from 0 to 255 for `page_size` (width, height). `seed` selects random strokes."""
    rng = np.random.default_rng(seed)
    coverage = Image.new("L", page_size)
    for stroke in STROKES:
        points = np.array(stroke) if seed is None else rng.random((4, 2))
        ImageDraw.Draw(coverage).line(
            (points * extent + corner).ravel().tolist(), 255, stroke_width, joint="curve"
        )
    return np.asarray(coverage)


def make_drawing(seed=None):
    return Image.fromarray(draw_strokes((105, 105), (20, 18), 63, 5, seed) == 0)


def simulate_scan(coverage, ink_colour=(130, 130, 130), paper_colour=(238, 230, 212)):
    """Render `coverage` as an RGB image with a horizontal illumination gradient and Gaussian noise."""
    ink_fraction = coverage[..., None] / 255
    illumination = np.linspace(1, 0.6, coverage.shape[1])[:, None]
    noise = np.random.default_rng(0).normal(0, 3, ink_fraction.shape)
    colours = (1 - ink_fraction) * paper_colour + ink_fraction * ink_colour
    return Image.fromarray((colours * illumination + noise).clip(0, 255).astype(np.uint8))


def draw_letter(text):
    """Return the anti-aliased ink coverage of `text`, from 0 to 255."""
    coverage = Image.new("L", (300, 300))
    ImageDraw.Draw(coverage).text((50, 20), text, 255, ImageFont.load_default(200))
    return np.asarray(coverage)


def crop_to_ink(coverage):
    return np.asarray(Image.fromarray(coverage).crop(Image.fromarray(coverage).getbbox()))


def draw_shapes(coverage, shape, *boxes, **style):
    image = Image.fromarray(coverage).copy()
    for box in boxes:
        getattr(ImageDraw.Draw(image), shape)(box, **style)
    return np.asarray(image)


def make_photos(count):
    photo = Image.fromarray(load_sample_image("china.jpg"))
    return [photo.crop((15 * i, 200, 15 * i + 160, 400)) for i in range(count)]


def make_quadrant_image():
    """Return a square of `QUADRANT_COLOURS` with black side margins, which a centre crop removes."""
    square = QUADRANT_COLOURS.repeat(100, 0).repeat(100, 1)
    return Image.fromarray(np.pad(square, [(0, 0), (60, 60), (0, 0)]))


def encode_image(image, file_format="JPEG", **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def save_images(images, directory):
    directory.mkdir(parents=True)
    for i, image in enumerate(images):
        image.save(directory / f"{i}.png")
    return directory
