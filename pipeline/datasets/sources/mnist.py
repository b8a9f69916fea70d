"""MNIST (LeCun and Cortes). A group is one digit, and the group index is its label."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from pixelshot.pipeline.datasets.sources.base import ExternalSource, Source
from pixelshot.pipeline.datasets.storage import DatasetMetadata, write_splits
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.validation import Positive

CHECKSUMS = {
    "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
}
OFFICIAL_PIXEL_SUM = 1_832_221_745  # Identifies MNIST: Fashion-MNIST has the same file names and counts.


class IdxLayout(Source):
    val_one_in: Annotated[Positive, Field(ge=2)] = 12
    """1 in `val_one_in` training images of each digit is held out for validation."""

    def convert_raw_files(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        splits = {"train": _read_split(*raw_paths[:2]), "test": _read_split(*raw_paths[2:])}
        if splits["train"][0].shape[1:] != splits["test"][0].shape[1:]:
            raise PipelineError(f"{raw_paths[0]} and {raw_paths[2]} contain images of different sizes")
        images = (
            ("val" if split == "train" and i % self.val_one_in == 0 else split, str(digit), image)
            for split, (pixels, labels) in splits.items()
            for digit in np.unique(labels)
            for i, image in enumerate(pixels[labels == digit], start=1)
        )
        write_splits(directory, (1, *splits["train"][0].shape[1:]), images)
        pixel_sum = sum(int(pixels.sum()) for pixels, _ in splits.values())
        return DatasetMetadata(
            origin="real" if pixel_sum == OFFICIAL_PIXEL_SUM else "sample",
            description="MNIST (LeCun and Cortes), binarised at random",
            levels=2,
            preprocessing={"kind": "grey-as-chance"},
            binarise=True,
            independent=True,
        )


class Mnist(IdxLayout, ExternalSource):
    source: Literal["mnist"]
    url: str = "https://ossci-datasets.s3.amazonaws.com/mnist"
    """The base URL from which missing files are downloaded."""

    def locate_raw_files(self, root: Path) -> list[Path]:
        return [
            self.find_raw_path(root, ("mnist",), *_list_name_variants(name))
            or self.download_raw_file(root, f"{self.url}/{name}.gz", md5, "mnist")
            for name, md5 in CHECKSUMS.items()
        ]


def _list_name_variants(name: str) -> list[str]:
    """List the paths that `name` may have: torchvision uses raw/, and some extractors write `.idx`."""
    return [f"{name}.gz", name.replace("-idx", ".idx"), name, f"raw/{name}.gz", f"raw/{name}"]


def _read_split(images_path: Path, labels_path: Path) -> tuple[np.ndarray, np.ndarray]:
    images, labels = read_idx(images_path, rank=3), read_idx(labels_path, rank=1)
    if len(images) != len(labels):
        raise PipelineError(
            f"{images_path} has {len(images)} images, but {labels_path} has {len(labels)} labels"
        )
    return images, labels


def read_idx(path: Path, rank: int) -> np.ndarray:
    """Read an IDX array of `rank` axes. Detect gzip from the content, since browsers decompress downloads."""
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        magic, *shape = np.frombuffer(data, ">u4", count=1 + rank).tolist()
        if magic != 0x800 + rank or len(data) != 4 * (1 + rank) + math.prod(shape):
            raise ValueError(f"the header does not match a uint8 array of rank {rank} and this file size")
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise PipelineError(f"{path} is damaged ({error}); delete it and download it again") from error
    return np.frombuffer(data, np.uint8, offset=4 * (1 + rank)).reshape(shape)
