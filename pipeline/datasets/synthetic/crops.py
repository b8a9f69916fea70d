"""Synthetic substitutes for ImageNet and Products: crops of scikit-learn's two sample photos."""

import io
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field

from pixelshot.pipeline.datasets.sources.imagenet import ImageNetLayout
from pixelshot.pipeline.datasets.sources.products import NAME, ProductsLayout
from pixelshot.pipeline.datasets.synthetic.base import SyntheticSource
from pixelshot.pipeline.utils.validation import Positive

CREDIT = "scikit-learn's two photos (danielbuechele and vultilion, CC BY 2.0)"
# Applies to the crop count and to each photo's height, so that no test crop overlaps a training crop.
TEST_FRACTION = 0.2


class CropSampler:
    def __init__(self, seed: int) -> None:
        # Deferred: scikit-learn is slow to import, and every command imports this module.
        from sklearn.datasets import load_sample_images

        self.photos = load_sample_images().images
        self.rng = np.random.default_rng(seed)

    def sample_views(self, split: str, count: int) -> list[bytes]:
        """Return `count` JPEG crops at small random offsets from one location in the region of `split`."""
        photo = self.photos[self.rng.integers(len(self.photos))]
        boundary_row = round(len(photo) * (1 - TEST_FRACTION))
        region = photo[boundary_row:] if split == "test" else photo[:boundary_row]
        origin = self.rng.integers(np.subtract(region.shape[:2], 80))
        files = [io.BytesIO() for _ in range(count)]
        for file in files:
            top, left = origin + self.rng.integers(16, size=2)
            Image.fromarray(region[top : top + 56, left : left + 64]).save(file, "JPEG", quality=90)
        return [file.getvalue() for file in files]


class Crops(SyntheticSource, ImageNetLayout):
    source: Literal["crops"]
    photos: Annotated[Positive, Field(ge=20)] = 500
    val_one_in: Annotated[Positive, Field(ge=2)] = 10

    def describe_dataset(self) -> str:
        return f"Crops of {CREDIT}, at {self.size}x{self.size}"

    def write_raw_files(self, directory: Path) -> list[Path]:
        sampler, test_count = CropSampler(self.seed), round(self.photos * TEST_FRACTION)
        classes = np.array_split(range(self.photos - test_count), 4)
        train = {
            f"n{class_index:08}.tar": build_tar(
                (f"n{class_index:08}_{i}.JPEG", sampler.sample_views("train", 1)[0]) for i in indices
            )
            for class_index, indices in enumerate(classes)
        }
        test = {
            f"ILSVRC2012_val_{i + 1:08}.JPEG": sampler.sample_views("test", 1)[0] for i in range(test_count)
        }
        paths = [directory / f"ILSVRC2012_img_{split}.tar" for split in ("train", "val")]
        for path, files in zip(paths, (train, test), strict=True):
            path.write_bytes(build_tar(files.items()))
        return paths


class Views(SyntheticSource, ProductsLayout):
    source: Literal["views"]
    products: Annotated[Positive, Field(ge=20)] = 150

    def describe_dataset(self) -> str:
        return f"Nearby crops of {CREDIT}, at {self.size}x{self.size}"

    def write_raw_files(self, directory: Path) -> list[Path]:
        sampler, path = CropSampler(self.seed), directory / f"{NAME}.zip"
        index_lines = {split: ["image_id class_id super_class_id path"] for split in ("train", "test")}
        with zipfile.ZipFile(path, "w") as archive:
            for product in range(self.products):
                split = "train" if product < self.products * (1 - TEST_FRACTION) else "test"
                for view, data in enumerate(sampler.sample_views(split, count=2 + product % 5)):
                    name = f"crops_final/{product}_{view}.JPG"
                    archive.writestr(f"{NAME}/{name}", data)
                    index_lines[split].append(f"{len(archive.filelist)} {product + 1} 1 {name}")
            for split, lines in index_lines.items():
                archive.writestr(f"{NAME}/Ebay_{split}.txt", "\n".join(lines) + "\n")
        return [path]


def build_tar(files: Iterable[tuple[str, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in files:
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
