"""Finding image files, and decoding them into upright 8-bit images."""

import io
import warnings
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.files import is_supported_file, walk_files

FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
FORMAT_NAMES = "PNG, JPEG, BMP, TIFF or WebP"
# The last four are unsupported, and listed so that they raise: skipping them would change a support set.
SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".gif",
    ".heic",
    ".heif",
)
MAX_PIXELS = 64_000_000
MIN_DECODE_SCALE = 4  # A large JPEG is downscaled while decoding, to at least this multiple of target_size.
JPEG_MAGIC, EXIF_MAGIC = b"\xff\xd8", b"Exif\0\0"
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def find_images(path: Path) -> list[Path]:
    """Return `[path]` for a file, or the image files at any depth under the directory `path`, in order."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise PipelineError(f"no such file or directory: {path}")
    files = [path / name for name in walk_files(path) if is_supported_file(name, SUFFIXES)]
    if not files:
        raise _build_no_images_error(path)
    return files


def require_subdirectories(directory: Path, files: list[Path], nested: bool = False) -> None:
    """Raise if one of `files` is directly in `directory`, or if a subdirectory contains no images.

    Such a file would have no class, and the class of an empty subdirectory would be dropped silently.
    With `nested`, also check the subdirectories of intermediate directories, which group classes.
    """
    if unassigned_file := next((file for file in files if file.parent == directory), None):
        raise PipelineError(
            f"{directory} must have a subdirectory for each class, "
            f"but contains {unassigned_file.name} directly"
        )
    image_directories = {file.parent for file in files}
    nonempty_directories = image_directories.union(*(path.parents for path in image_directories))
    intermediates = nonempty_directories - image_directories
    groups = {path for path in intermediates if directory in (path, *path.parents)} if nested else {directory}
    for path in sorted({path for group in groups for path in group.iterdir()} - nonempty_directories):
        if path.is_dir() and is_supported_file(PurePosixPath(path.name, "any.png"), SUFFIXES):
            raise _build_no_images_error(path)


def _build_no_images_error(directory: Path) -> PipelineError:
    return PipelineError(f"{directory} contains no {FORMAT_NAMES} images")


def open_image(path: Path, target_size: int | None = None) -> Image.Image:
    """Decode `path` with `decode_image`. Detect the format from the content, and check the header first."""
    size_error = PipelineError(f"{path} has more than {MAX_PIXELS:,} pixels; resize or crop it")
    try:
        # Pillow warns about malformed metadata, and about sizes that are rejected below.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            image = read_header(file, FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise size_error
            if image.mode in ("I", "F"):
                raise PipelineError(
                    f"{path} has 32-bit mode {image.mode}; save it with 8 or 16 bits per channel"
                )
            return decode_image(image, target_size)
    except Image.DecompressionBombError:
        raise size_error from None
    except UnidentifiedImageError:
        raise PipelineError(f"{path} is damaged, or is not a {FORMAT_NAMES} image") from None
    except (OSError, SyntaxError, TypeError, ValueError) as error:
        raise PipelineError(f"{path} cannot be read: {error}") from error


def read_header(file: BinaryIO, formats: tuple[str, ...] | None = None) -> Image.Image:
    """Open `file` like `Image.open`, but accept a JPEG with malformed EXIF data."""
    try:
        return Image.open(file, formats=formats)
    except UnidentifiedImageError:
        file.seek(0)
        if file.read(len(JPEG_MAGIC)) != JPEG_MAGIC:
            raise
    # Pillow parses the EXIF resolution tags while it opens a JPEG, so mask the segment until it is open.
    prefix, magic, remainder = (JPEG_MAGIC + file.read()).partition(EXIF_MAGIC)
    image = Image.open(io.BytesIO(prefix + bytes(len(magic)) + remainder), formats=formats)
    segment_length = int.from_bytes(prefix[-2:])  # Includes its own 2 bytes.
    image.info["exif"] = (magic + remainder)[: segment_length - 2]
    return image


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, or 1 (as stored) if the tag is absent or cannot be parsed."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow's EXIF parser raises SyntaxError, IndexError, struct.error and others.
        return 1


def decode_image(image: Image.Image, target_size: int | None = None) -> Image.Image:
    """Return `image` upright, in RGB, or in RGBA if it has transparency.

    With `target_size`, the side length that the caller will resize to, a JPEG may be decoded downscaled.
    """
    if target_size:
        image.draft(None, (MIN_DECODE_SCALE * target_size, MIN_DECODE_SCALE * target_size))
    image.load()  # For a TIFF, this applies the orientation tag and removes it.
    # ImageOps.exif_transpose also rewrites the other tags, and fails on any that a camera mistyped.
    transpose_method = TRANSPOSE_BY_ORIENTATION.get(read_orientation(image))
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return image if transpose_method is None else image.transpose(transpose_method)


def composite_alpha(image: Image.Image, shade: int) -> Image.Image:
    """Composite an RGBA `image` over a background of grey level `shade`. Other modes are unchanged."""
    if image.mode != "RGBA":
        return image
    background = Image.new("RGB", image.size, (shade, shade, shade))
    background.paste(image, mask=image)
    return background


def crop_centre(image: Image.Image, channels: int, height: int, width: int) -> np.ndarray:
    """Resize `image` to cover `height` x `width`, and centre-crop it: uint8 [C,H,W]."""
    fitted = ImageOps.fit(composite_alpha(image, 255), (width, height), Image.Resampling.BICUBIC)
    return np.asarray(fitted.convert("L"))[None] if channels == 1 else np.asarray(fitted).transpose(2, 0, 1)
