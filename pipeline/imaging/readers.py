"""Conversion between image files and model inputs, using the preprocessing stored with the weights."""

import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.image_files import crop_centre, open_image
from pixelshot.pipeline.imaging.ink import find_ink, remove_alpha
from pixelshot.pipeline.imaging.strokes import (
    MNIST_STYLE,
    OMNIGLOT_STYLE,
    StrokeStyle,
    redraw_centred,
    redraw_uncentred,
    remove_artifacts,
)

CHECKSUM_KEY = "pixelshot"  # The PNG text key under which `Reader.write` stores a checksum of the pixels.
MAX_POOL_SIZE = 16
DIGIT_SUPERSAMPLING = 4  # A digit is redrawn at this scale and then averaged, for anti-aliased edges.


@dataclass(frozen=True)
class Reader(ABC):
    shape: tuple[int, int, int]
    levels: int

    @abstractmethod
    def read(self, path: Path, observed_rows: int | None = None) -> np.ndarray:
        """Read `path` as uint8 [C,H,W]. The image may be incomplete below its first `observed_rows` rows."""

    def write(self, pixels: np.ndarray, path: Path) -> None:
        """Write `pixels` [C,H,W] to `path` as a PNG from which `read` recovers them exactly."""
        scaled = self._invert_if_binary(pixels) * (255 / (self.levels - 1))
        shades = np.moveaxis(scaled, 0, -1).round().astype(np.uint8)
        image = Image.fromarray(shades[..., 0] if len(pixels) == 1 else shades)
        png_info = PngInfo()
        png_info.add_text(CHECKSUM_KEY, _compute_checksum(image))
        image.save(path, "PNG", pnginfo=png_info)

    def _preprocess_photo(self, image: Image.Image) -> np.ndarray:
        shades = crop_centre(image, *self.shape)
        return self._invert_if_binary((shades * ((self.levels - 1) / 255)).round().astype(np.uint8))

    def _invert_if_binary(self, pixels: np.ndarray) -> np.ndarray:
        """Convert between file and model polarity: in a model's binary image, 1 is black."""
        return 1 - pixels if self.levels == 2 else pixels


class PhotoReader(Reader):
    def read(self, path: Path, observed_rows: int | None = None) -> np.ndarray:
        return self._preprocess_photo(open_image(path, max(self.shape[1:])))


@dataclass(frozen=True)
class DrawingReader(Reader):
    """Omniglot's preprocessing: fit the ink mask to `frame_shape`, then max-pool it."""

    frame_shape: tuple[int, int]  # The height and width of a drawing before pooling.
    pool: int
    style: StrokeStyle = OMNIGLOT_STYLE

    def read(self, path: Path, observed_rows: int | None = None) -> np.ndarray:
        return self.apply_pooling(self.read_ink(path, observed_rows))

    def read_ink(self, path: Path, observed_rows: int | None = None) -> np.ndarray:
        """Return the ink mask of `path`: bool, of `frame_shape`, or [H,W] if the file is already pooled."""
        image = open_image(path)
        # Skip polarity detection for files from `write`: a sample that is mostly ink would be inverted.
        if image.size == self.shape[:0:-1] and image.info.get(CHECKSUM_KEY) == _compute_checksum(image):
            return self._preprocess_photo(image)[0] > 0
        image = remove_alpha(image)
        ink = find_ink(image)
        if ink is None:
            raise PipelineError(
                f"{path} looks like a photo, but the model accepts only drawings; crop it to the drawing, "
                "or train a photo model with `pixelshot train` and pass it as --model"
            )
        return self._fit_to_frame(path, image, ink, observed_rows)

    def apply_pooling(self, ink: np.ndarray) -> np.ndarray:
        pixels = ink if ink.shape == self.shape[1:] else self._split_into_blocks(ink).max((1, 3))
        return pixels[None].astype(np.uint8)

    def _fit_to_frame(
        self, path: Path, image: Image.Image, ink: np.ndarray, observed_rows: int | None
    ) -> np.ndarray:
        for height, width in (self.frame_shape, self.shape[1:]):
            if image.width == width and (image.height == height or (observed_rows and image.height < height)):
                return np.pad(ink, [(0, height - image.height), (0, 0)])
        if not ink.any():
            raise PipelineError(
                f"{path} is blank, or its strokes have too little contrast with the background"
            )
        ink = remove_artifacts(ink)
        # Centring a partial drawing would move it down into the rows that the model must generate.
        if observed_rows and np.nonzero(ink)[0].max() / max(ink.shape) < (observed_rows + 1) / self.shape[1]:
            return redraw_uncentred(ink, self.style, self.frame_shape)
        return redraw_centred(ink, self.style, self.frame_shape)

    def _split_into_blocks(self, ink: np.ndarray) -> np.ndarray:
        _, height, width = self.shape
        return ink[: height * self.pool, : width * self.pool].reshape(height, self.pool, width, self.pool)


class DigitReader(DrawingReader):
    """MNIST's preprocessing: grey levels are ink probabilities. A fixed seed makes scores repeatable."""

    def _fit_to_frame(
        self, path: Path, image: Image.Image, ink: np.ndarray, observed_rows: int | None
    ) -> np.ndarray:
        if image.size != self.shape[:0:-1]:
            ink = super()._fit_to_frame(path, image, ink, observed_rows)
            probability = self._split_into_blocks(ink).mean((1, 3)) if ink.shape == self.frame_shape else ink
        else:
            grey = np.asarray(image.convert("L"))
            contrast = np.abs(grey - np.median(grey[~ink]))
            probability = contrast / max(contrast.max(), 1)
        return np.random.default_rng(0).random(probability.shape) < probability


def build_reader(preprocessing: dict[str, Any], shape: tuple[int, int, int], levels: int) -> Reader:
    """Return the reader for `preprocessing`. Its default kind is `ink` for binary images, else `photo`."""
    channels, height, width = shape
    is_binary = (channels, levels) == (1, 2)
    kind = preprocessing.get("kind", "ink" if is_binary else "photo")
    size, pool = preprocessing.get("size"), preprocessing.get("pool", 1)
    if kind == "photo" and channels in (1, 3):
        return PhotoReader(shape, levels)
    if kind == "grey-as-chance" and is_binary:
        frame_shape = (height * DIGIT_SUPERSAMPLING, width * DIGIT_SUPERSAMPLING)
        return DigitReader(shape, levels, frame_shape, DIGIT_SUPERSAMPLING, MNIST_STYLE)
    if kind == "ink" and is_binary and isinstance(pool, int) and 0 < pool <= MAX_POOL_SIZE:
        if size is None:
            return DrawingReader(shape, levels, (height * pool, width * pool), pool)
        if isinstance(size, int) and size // pool == height == width:
            return DrawingReader(shape, levels, (size, size), pool)
    raise PipelineError(
        f"unsupported preprocessing {preprocessing} for shape {shape} and {levels} levels: kind must be "
        "'photo' (1 or 3 channels), or 'ink' or 'grey-as-chance' (1 channel, 2 levels); for 'ink', "
        f"pool must be an integer from 1 to {MAX_POOL_SIZE}, and size // pool must equal the image side"
    )


def _compute_checksum(image: Image.Image) -> str:
    return f"{zlib.crc32(image.convert('RGB').tobytes()):08x}"
