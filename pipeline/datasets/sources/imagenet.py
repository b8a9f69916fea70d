"""ImageNet (Deng et al. 2009), ILSVRC 2012. The official validation split is used as the test set."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pixelshot.pipeline.datasets.sources.archives import read_files
from pixelshot.pipeline.datasets.sources.base import ExternalSource, MissingDataError
from pixelshot.pipeline.datasets.sources.photos import SUFFIXES, PhotoSource, RawPhoto
from pixelshot.pipeline.datasets.storage import DatasetMetadata
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.validation import Positive

OFFICIAL_SPLITS = ("train", "val")
OFFICIAL_PHOTO_COUNT = 1_281_167 + 50_000


class ImageNetLayout(PhotoSource):
    val_one_in: Annotated[Positive, Field(ge=2)] = 50
    """1 in `val_one_in` training photos is held out for validation."""

    def convert_raw_files(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        metadata = self.write_photos(
            self._read_photos(*raw_paths), directory, "ImageNet (Deng et al.)", OFFICIAL_PHOTO_COUNT
        )
        metadata.independent = True
        return metadata

    def _read_photos(self, train_path: Path, test_path: Path) -> Iterator[RawPhoto]:
        if train_path.is_dir() and any(not tar.with_suffix("").is_dir() for tar in train_path.glob("*.tar")):
            raise PipelineError(
                f"{train_path} is partially extracted; extract its tar files too, or use the official archive"
            )
        for i, (name, data) in enumerate(read_files(train_path, SUFFIXES), start=1):
            yield RawPhoto(
                "train" if i % self.val_one_in else "val", name.parent.name, f"{train_path.name}/{name}", data
            )
        for name, data in read_files(test_path, SUFFIXES):
            yield RawPhoto("test", name.parent.name, f"{test_path.name}/{name}", data)


class ImageNet(ImageNetLayout, ExternalSource):
    source: Literal["imagenet"]
    redistributable: bool = False

    def locate_raw_files(self, root: Path) -> list[Path]:
        return [self._locate_split(root, split) for split in OFFICIAL_SPLITS]

    def _locate_split(self, root: Path, split: str) -> Path:
        official_name = f"ILSVRC2012_img_{split}"
        kaggle_path = f"Data/CLS-LOC/{split}"
        names = (f"{official_name}.tar", official_name, f"ILSVRC/{kaggle_path}", kaggle_path, split)
        raw_path = self.find_raw_path(root, ("imagenet", "ilsvrc"), *names)
        # A shared data directory may have an unrelated train/, so require ImageNet's class directories.
        is_ambiguous = not self.path and raw_path == self.get_data_directory(root) / split
        if raw_path and (not is_ambiguous or any(raw_path.parent.glob("train/n0*"))):
            return raw_path
        raise MissingDataError(
            f"ImageNet is not in {self.get_data_directory(root)}, and downloading it requires registration.\n"
            f"Download {official_name}.tar there from image-net.org (extracted directories and Kaggle's "
            "layout also work), or set PIXELSHOT_DATA or this dataset's `path`."
        )
