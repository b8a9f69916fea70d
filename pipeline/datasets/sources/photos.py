"""The base class of colour photo sources: parallel decoding in bounded memory."""

import io
import math
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from pydantic import Field
from tqdm import tqdm

from pixelshot.pipeline.datasets.sources.base import Source
from pixelshot.pipeline.datasets.storage import DatasetMetadata, write_splits
from pixelshot.pipeline.imaging.image_files import crop_centre, decode_image, read_header
from pixelshot.pipeline.utils.validation import Positive

SUFFIXES = (".jpeg", ".jpg", ".png")
# The longer side, in pixels. A thumbnail lacks detail even at 32x32, which lowers its NLL by tenths of a nat.
MAX_THUMBNAIL_SIZE = 160
# The fraction of an official dataset that may be missing for the origin `real`. The count is rounded up.
MAX_MISSING_FRACTION = 1 / 2000


class RawPhoto(NamedTuple):
    split: str
    group: str
    name: str
    data: bytes


class PhotoSource(Source):
    size: Annotated[Positive, Field(le=256)]
    """The side length of the prepared images in pixels."""

    def write_photos(
        self, photos: Iterable[RawPhoto], directory: Path, description: str, official_count: int
    ) -> DatasetMetadata:
        """Decode `photos` into splits in `directory`. `official_count` is the official dataset's size."""
        metadata = DatasetMetadata(
            origin="sample",
            description=f"{description}, at {self.size}x{self.size}",
            levels=256,
            preprocessing={"kind": "photo", "size": self.size},
        )
        decoded = Parallel(n_jobs=-1, batch_size=64, return_as="generator")(
            delayed(_decode_photo)(photo, self.size) for photo in photos
        )

        def filter_readable_photos() -> Iterator[tuple[str, str, np.ndarray]]:
            readable_count = thumbnail_count = 0
            for (split, group, name), pixels, is_thumbnail in tqdm(decoded, unit=" photos", disable=None):
                if pixels is None:
                    metadata.damaged.append(name)
                else:
                    readable_count += 1
                    thumbnail_count += is_thumbnail
                    yield split, group, pixels
            is_complete = (
                0 <= official_count - readable_count <= math.ceil(MAX_MISSING_FRACTION * official_count)
            )
            if is_complete and thumbnail_count < readable_count / 2:
                metadata.origin = "real"
                if readable_count < official_count:
                    metadata.description += f" ({readable_count:,} of its {official_count:,} photos)"

        write_splits(directory, (3, self.size, self.size), filter_readable_photos())
        return metadata


def crop_square(data: bytes, size: int) -> np.ndarray:
    """Decode `data` to upright RGB, resize the short side to `size` and centre-crop: uint8 [3,size,size]."""
    return crop_centre(decode_image(read_header(io.BytesIO(data)), size), 3, size, size)


def _decode_photo(photo: RawPhoto, size: int) -> tuple[tuple[str, str, str], np.ndarray | None, bool]:
    """Return (split, group, name), the pixels or None if decoding fails, and whether it is a thumbnail."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Pillow warns of malformed metadata.
            longest_side = max(read_header(io.BytesIO(photo.data)).size)
            return photo[:3], crop_square(photo.data, size), longest_side <= MAX_THUMBNAIL_SIZE
    except Exception:  # Decoders raise many exception types, and one bad file must not abort a long run.
        return photo[:3], None, False
