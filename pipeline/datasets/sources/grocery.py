"""The Grocery Store dataset (Klasson, Zhang and Kjellström 2019). A group is one kind of product."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pixelshot.pipeline.datasets.sources.archives import MemberReaders, open_members
from pixelshot.pipeline.datasets.sources.base import ExternalSource, MissingDataError
from pixelshot.pipeline.datasets.sources.photos import SUFFIXES, PhotoSource, RawPhoto
from pixelshot.pipeline.datasets.storage import DatasetMetadata
from pixelshot.pipeline.utils.files import is_supported_file
from pixelshot.pipeline.utils.validation import Positive

URL = "https://github.com/marcusklasson/GroceryStoreDataset"
DIRECTORY_NAMES = ("GroceryStoreDataset", "GroceryStoreDataset-master", "grocery_store")
# These directories contain illustrative images instead of the dataset's in-store photos.
EXCLUDED_DIRECTORIES = {"iconic-images-and-descriptions", "sample_images"}
OFFICIAL_PHOTO_COUNT = 5_421


class Grocery(PhotoSource, ExternalSource):
    """The official splits share their products, so they are merged and then split by product."""

    source: Literal["grocery"]
    size: Annotated[Positive, Field(le=256)] = 32
    val_one_in: Annotated[Positive, Field(ge=3)] = 10
    """Of every `val_one_in` products in name order, the first goes to test and the middle one to val."""

    def locate_raw_files(self, root: Path) -> list[Path]:
        raw_path = self.find_raw_path(
            root, ("grocery",), *(f"{name}.zip" for name in DIRECTORY_NAMES), *DIRECTORY_NAMES, "dataset"
        )
        if raw_path is None:
            raise MissingDataError(
                f"{DIRECTORY_NAMES[0]} (zip file or directory) is not in {self.get_data_directory(root)}.\n"
                f"Download it there from {URL}, or set PIXELSHOT_DATA or this dataset's `path`."
            )
        return [raw_path]

    def convert_raw_files(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        description = "Grocery Store (Klasson, Zhang and Kjellström), with whole products held out"
        with open_members(raw_paths[0]) as members:
            return self.write_photos(self._read_photos(members), directory, description, OFFICIAL_PHOTO_COUNT)

    def _read_photos(self, members: MemberReaders) -> Iterator[RawPhoto]:
        files_by_product = defaultdict(list)
        for name in sorted(members):
            if is_supported_file(name, SUFFIXES) and EXCLUDED_DIRECTORIES.isdisjoint(name.parts):
                files_by_product[name.parent.name].append(name)
        split_by_remainder = {0: "test", self.val_one_in // 2: "val"}
        for i, (product, files) in enumerate(sorted(files_by_product.items())):
            for file in files:
                yield RawPhoto(
                    split_by_remainder.get(i % self.val_one_in, "train"), product, str(file), members[file]()
                )
