"""A custom dataset: a directory of images with one subdirectory per class."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, get_args

import numpy as np
from pydantic import Field
from tqdm import tqdm

from pixelshot.pipeline.datasets.sources.base import MissingDataError, Source
from pixelshot.pipeline.datasets.sources.omniglot import ORIGINAL_SIZE, POOL, SIZE
from pixelshot.pipeline.datasets.sources.split_directories import group_by_split
from pixelshot.pipeline.datasets.storage import SPLITS, DatasetMetadata, write_splits
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.image_files import find_images, open_image, require_subdirectories
from pixelshot.pipeline.imaging.ink import find_ink, remove_alpha
from pixelshot.pipeline.imaging.readers import DrawingReader, build_reader
from pixelshot.pipeline.utils.validation import Positive

DEFAULT_PHOTO_SIZE, MAX_SIZE = 32, 256
FORMAT_SAMPLE_SIZE = 25  # The number of files inspected to detect drawings or photos.
DEFAULT_HOLDOUT_RATIO = 10

FilesByClass = dict[str, list[Path]]
ImageKind = Literal["auto", "drawings", "photos"]


class ImageFormat(NamedTuple):
    """The preprocessing, shape [C,H,W] and level count of the images of a model or dataset."""

    preprocessing: dict[str, Any]
    shape: tuple[int, int, int]
    levels: int


class DirectorySource(Source):
    source: Literal["folders"]
    path: Path
    """Each subdirectory that contains images is a class, except that `train`, `val` and `test` are splits."""
    kind: ImageKind = "auto"
    """Drawings are converted to binary images and photos to RGB. `auto` detects the kind from a sample."""
    size: Annotated[Positive, Field(le=MAX_SIZE)] | None = None
    """The side length of the prepared images in pixels. The default is 26 for drawings and 32 for photos."""
    val_one_in: Annotated[Positive, Field(ge=3)] = DEFAULT_HOLDOUT_RATIO
    """Without a validation directory, 1 in `val_one_in` classes (at least one) is held out for validation."""
    test_one_in: Annotated[Positive, Field(ge=3)] = DEFAULT_HOLDOUT_RATIO
    """Without a test directory, 1 in `test_one_in` classes (at least one) is held out for testing."""

    def locate_raw_files(self, root: Path) -> list[Path]:
        directory = root / self.path.expanduser()
        if not directory.is_dir():
            raise MissingDataError(f"`path` must be an existing directory, but {directory} is not")
        return [directory]

    def convert_raw_files(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        provided_splits = find_splits(raw_paths[0])
        splits = complete_splits(provided_splits, val=self.val_one_in, test=self.test_one_in)
        image_format = choose_format(provided_splits["train"], self.kind, self.size)
        metadata = write_classes(splits, image_format, directory)
        if overlap := describe_overlap(splits, "test"):
            metadata.description += f"; {overlap}"
        return metadata


def find_splits(directory: Path, allow_flat_test: bool = False) -> dict[str, FilesByClass]:
    """Group the images in `directory` by split and class. The default split is `train`."""
    if not directory.is_dir():
        raise PipelineError(f"{directory} is not a directory; if it is an archive, extract it")
    files = find_images(directory)
    if splits := group_by_split(directory, files, allow_flat_test):
        return splits
    require_subdirectories(directory, files, nested=True)
    files_by_class = defaultdict(list)
    for file in files:
        files_by_class[file.parent.relative_to(directory).as_posix()].append(file)
    return {"train": dict(files_by_class)}


def complete_splits(
    provided_splits: dict[str, FilesByClass], **holdout_ratios: int
) -> dict[str, FilesByClass]:
    """Hold out training classes for each split in `holdout_ratios` that `provided_splits` lacks."""
    missing_ratios = {split: ratio for split, ratio in holdout_ratios.items() if split not in provided_splits}
    splits = provided_splits | split_classes(provided_splits["train"], **missing_ratios)
    if "test" in missing_ratios:  # Validation selects the weights, so it must exclude the test classes.
        splits["val"] = {name: files for name, files in splits["val"].items() if name not in splits["test"]}
    return splits


def describe_overlap(splits: dict[str, FilesByClass], split: str) -> str | None:
    """Report how many classes of `split` also occur in `train`, since their scores are not few-shot."""
    shared_count = len(splits[split].keys() & splits["train"].keys())
    if not shared_count:
        return None
    return f"{shared_count:,} of the {len(splits[split]):,} {split} concepts also have training images"


def split_classes(files_by_class: FilesByClass, **holdout_ratios: int) -> dict[str, FilesByClass]:
    """Assign 1 in N classes to each split in `holdout_ratios`, and the remainder to `train`.

    Classes are ordered by a hash of their names, so that adding classes changes few of the assignments.
    """
    eligible_classes = sorted(
        (name for name, files in files_by_class.items() if len(files) > 1), key=_hash_name
    )
    if len(eligible_classes) <= len(holdout_ratios):
        raise PipelineError(
            f"at least {len(holdout_ratios) + 1} subdirectories must contain two or more images each, "
            f"so that classes can be held out, but {len(eligible_classes)} of {len(files_by_class)} do"
        )
    split_by_class: dict[str, str] = {}
    for split, ratio in holdout_ratios.items():
        holdout_count = max(1, len(eligible_classes) // ratio)
        split_by_class |= dict.fromkeys(eligible_classes[len(split_by_class) :][:holdout_count], split)
    return {
        split: {
            name: files
            for name, files in files_by_class.items()
            if split_by_class.get(name, "train") == split
        }
        for split in ("train", *holdout_ratios)
    }


def choose_format(files_by_class: FilesByClass, kind: ImageKind, size: int | None) -> ImageFormat:
    """Return the format for `kind` and `size`. If `kind` is `auto`, detect it from a sample of the files."""
    if kind not in get_args(ImageKind):
        raise PipelineError(f"kind must be one of {', '.join(get_args(ImageKind))}, not {kind!r}")
    if kind == "auto":
        files = [file for group in files_by_class.values() for file in group]
        sampled_files = files[:: -(-len(files) // FORMAT_SAMPLE_SIZE)]
        drawing_count = sum(find_ink(remove_alpha(open_image(file))) is not None for file in sampled_files)
        # The threshold is above 0.5 because a photo on a white background can be classified as a drawing.
        kind = "drawings" if drawing_count > 0.75 * len(sampled_files) else "photos"
    if kind == "photos":
        size = size or DEFAULT_PHOTO_SIZE
        return ImageFormat({"kind": "photo", "size": size}, (3, size, size), 256)
    size = size or SIZE
    return ImageFormat(
        {"kind": "ink", "size": size * POOL + ORIGINAL_SIZE % POOL, "pool": POOL}, (1, size, size), 2
    )


def write_classes(
    splits: dict[str, FilesByClass], image_format: ImageFormat, directory: Path
) -> DatasetMetadata:
    """Preprocess the files of `splits` to `image_format`, and write them to `directory`.

    An unreadable file is an error, because a custom dataset is small enough for the user to correct.
    """
    reader = build_reader(*image_format)
    originals: dict[str, list[np.ndarray]] = {split: [] for split in SPLITS}
    files = [
        (split, name, file) for split in SPLITS for name, group in splits[split].items() for file in group
    ]

    def read_images() -> Iterator[tuple[str, str, np.ndarray]]:
        for split, name, file in tqdm(files, unit=" images", leave=False, disable=None):
            if isinstance(reader, DrawingReader):
                ink = reader.read_ink(file)
                if ink.shape != image_format.shape[1:]:
                    originals[split].append(np.packbits(ink, axis=-1))
                yield split, name, reader.apply_pooling(ink)
            else:
                yield split, name, reader.read(file)

    write_splits(directory, image_format.shape, read_images())
    if sum(map(len, originals.values())) == len(files):  # Augmentation is applied before pooling.
        for split in SPLITS:
            np.save(directory / split / "originals.npy", np.array(originals[split]))
    return DatasetMetadata(
        origin="sample",
        description=f"Your own images, at {image_format.shape[2]}x{image_format.shape[1]}",
        levels=image_format.levels,
        preprocessing=image_format.preprocessing,
    )


def _hash_name(name: str) -> bytes:
    return hashlib.sha256(ascii(name).encode()).digest()
