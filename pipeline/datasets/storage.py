"""The prepared dataset format: grouped images in train, val and test splits, in memory-mapped files."""

import hashlib
import json
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.lib.format import write_array_header_1_0
from pydantic import BaseModel

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.files import read_versioned

FORMAT_VERSION = 1
SPLITS = ("train", "val", "test")
METADATA_FILE = "card.json"


@dataclass(frozen=True)
class ImageSets:
    """The images of one split, in groups. A group is one class: a character, a product, or a directory."""

    images: np.ndarray  # uint8 [N,C,H,W]
    digests: np.ndarray  # uint64 [N], hashes of the pixels
    offsets: np.ndarray  # int64 [G+1]; group g is images[offsets[g] : offsets[g+1]]
    names: list[str]  # [G]
    originals: np.ndarray | None = None  # uint8 [N,side,bytes], drawings before pooling, as packed bits

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def groups(self) -> np.ndarray:
        """The group index of each image: [N]."""
        return np.repeat(np.arange(len(self.names)), np.diff(self.offsets))

    @classmethod
    def open(cls, directory: Path) -> Self:
        images, digests, offsets = (
            np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r"))
            for name in ("images", "digests", "offsets")
        )
        originals_path = directory / "originals.npy"
        originals = np.asarray(np.load(originals_path, mmap_mode="r")) if originals_path.exists() else None
        return cls(images, digests, offsets, json.loads((directory / "names.json").read_bytes()), originals)


def write_splits(
    directory: Path, shape: tuple[int, ...], images: Iterable[tuple[str, str, np.ndarray]]
) -> None:
    """Stream (split, group, pixels) to `directory`. A group's images must be consecutive in its split."""
    with ExitStack() as stack:
        writers = {
            split: stack.enter_context(_open_split_writer(directory / split, shape)) for split in SPLITS
        }
        for split, group, pixels in images:
            writers[split](group, pixels)


@contextmanager
def _open_split_writer(
    directory: Path, shape: tuple[int, ...]
) -> Iterator[Callable[[str, np.ndarray], None]]:
    digests = array("Q")
    group_offsets: dict[str, int] = {}

    def append_image(group: str, pixels: np.ndarray) -> None:
        data = pixels.astype(np.uint8).reshape(shape).tobytes()
        file.write(data)
        group_offsets.setdefault(group, len(digests))
        digests.append(int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little"))

    directory.mkdir(parents=True)
    with (directory / "images.npy").open("wb") as file:
        header = {"descr": "|u1", "fortran_order": False}
        # NumPy pads the header, so it can be rewritten with the final image count.
        write_array_header_1_0(file, header | {"shape": (0, *shape)})
        yield append_image
        file.seek(0)
        write_array_header_1_0(file, header | {"shape": (len(digests), *shape)})
    np.save(directory / "digests.npy", np.array(digests, "<u8"))
    np.save(directory / "offsets.npy", np.array([*group_offsets.values(), len(digests)], np.int64))
    (directory / "names.json").write_text(json.dumps(list(group_offsets)))


class DatasetMetadata(BaseModel):
    """The contents of a prepared dataset's `METADATA_FILE`."""

    version: int = FORMAT_VERSION
    origin: Literal["real", "sample", "demo"]  # real: the full official dataset; demo: synthetic data.
    description: str
    levels: int
    preprocessing: dict[str, Any]
    binarise: bool = False  # Stored grey levels are Bernoulli probabilities, sampled for each episode.
    independent: bool = False  # Groups are broad classes, so confidence intervals are over images.
    redistributable: bool = True  # The source's setting when the data was prepared.
    damaged: list[str] = []  # Files that were excluded because they could not be read.
    fingerprint: str = ""  # Hash of the pixels and their grouping.
    counts: dict[str, int] = {}

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls(**read_versioned(directory / METADATA_FILE, FORMAT_VERSION))


@dataclass(frozen=True)
class Dataset:
    metadata: DatasetMetadata
    train: ImageSets
    val: ImageSets
    test: ImageSets

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.images.shape[1:]

    @cached_property
    def is_leaked(self) -> np.ndarray:
        """Mask of the training images that also occur in val or test, and are not trained on: bool [N]."""
        return np.isin(self.train.digests, np.concatenate([self.val.digests, self.test.digests]))

    @classmethod
    def open(cls, directory: Path) -> Self:
        if not (directory / METADATA_FILE).is_file():
            raise PipelineError(f"{directory} contains no prepared dataset; run `pixelshot prepare` first")
        metadata = DatasetMetadata.read(directory)
        try:
            return cls(metadata, *(ImageSets.open(directory / split) for split in SPLITS))
        except (EOFError, FileNotFoundError, ValueError) as error:
            raise PipelineError(f"{directory} is damaged ({error}); run `pixelshot prepare` again") from error

    @classmethod
    def finalize(cls, directory: Path, metadata: DatasetMetadata) -> Self:
        """Add the counts and fingerprint of the splits in `directory` to `metadata`, and write it there."""
        splits = {split: ImageSets.open(directory / split) for split in SPLITS}
        dataset = cls(metadata, **splits)
        digest = hashlib.sha256(
            repr((dataset.shape, metadata.levels, metadata.binarise, metadata.independent)).encode()
        )
        for split, image_sets in splits.items():
            if not len(image_sets):
                raise PipelineError(f"the {split} split is empty; every split needs at least one image")
            digest.update(image_sets.offsets.tobytes() + image_sets.digests.tobytes())
            metadata.counts |= {f"{split}_groups": len(image_sets.names), f"{split}_images": len(image_sets)}
        metadata.counts |= {
            "duplicates_left_out": int(dataset.is_leaked.sum()),
            "damaged_files": len(metadata.damaged),
        }
        metadata.fingerprint = digest.hexdigest()[:16]
        (directory / METADATA_FILE).write_text(metadata.model_dump_json(indent=2), encoding="utf-8")
        return dataset
