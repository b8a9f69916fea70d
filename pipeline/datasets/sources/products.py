"""Stanford Online Products (Song et al. 2016). A group is the photos of one product."""

import io
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import pandas as pd
from pydantic import Field

from pixelshot.pipeline.datasets.sources.archives import MemberReaders, open_members
from pixelshot.pipeline.datasets.sources.base import ExternalSource, MissingDataError
from pixelshot.pipeline.datasets.sources.photos import PhotoSource, RawPhoto
from pixelshot.pipeline.datasets.storage import DatasetMetadata
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.validation import Positive

NAME = "Stanford_Online_Products"
OFFICIAL_PHOTO_COUNT = 120_053


class ProductsLayout(PhotoSource):
    size: Annotated[Positive, Field(le=256)] = 32
    val_one_in: Annotated[Positive, Field(ge=2)] = 10
    """1 in `val_one_in` training products is held out for validation."""

    def convert_raw_files(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        with open_members(raw_paths[0]) as members:
            photos = self._read_photos(raw_paths[0], members)
            return self.write_photos(
                photos, directory, "Stanford Online Products (Song et al.)", OFFICIAL_PHOTO_COUNT
            )

    def _read_photos(self, path: Path, members: MemberReaders) -> Iterator[RawPhoto]:
        for official_split in ("train", "test"):
            index_name = f"Ebay_{official_split}.txt"
            index_path = min((name for name in members if name.name == index_name), default=None)
            if index_path is None:
                raise PipelineError(f"{path} lacks the index file {index_name}")
            files_by_product = _read_index(index_path, members).groupby("class_id").path
            for i, (product, files) in enumerate(files_by_product, start=1):
                split = "val" if official_split == "train" and i % self.val_one_in == 0 else official_split
                for file in files:
                    # A listed file that is missing yields empty bytes, so it is reported as damaged.
                    yield RawPhoto(split, str(product), file, members.get(index_path.parent / file, bytes)())


class Products(ProductsLayout, ExternalSource):
    source: Literal["products"]
    redistributable: bool = False

    def locate_raw_files(self, root: Path) -> list[Path]:
        raw_path = self.find_raw_path(
            root, ("products", "stanford", "sop"), f"{NAME}.zip", NAME, "Ebay_train.txt"
        )
        if raw_path is None:
            raise MissingDataError(
                f"{NAME} (zip file or directory) is not in {self.get_data_directory(root)}.\n"
                f"Download it there from ftp://cs.stanford.edu/cs/cvgl/{NAME}.zip (3 GB), "
                "or set PIXELSHOT_DATA or this dataset's `path`."
            )
        return [raw_path.parent if raw_path.suffix == ".txt" else raw_path]


def _read_index(name: PurePosixPath, members: MemberReaders) -> pd.DataFrame:
    try:
        index = pd.read_csv(io.BytesIO(members[name]()), sep=r"\s+", usecols=["class_id", "path"])
    except ValueError as error:
        raise PipelineError(f"{name} is not a valid product index: {error}") from error
    if index.isna().any(axis=None):
        raise PipelineError(f"{name} has a truncated line; every line needs a class_id and a path")
    return index
