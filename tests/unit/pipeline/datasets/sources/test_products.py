"""Tests for reading Stanford Online Products."""

import shutil
import zipfile

import numpy as np
import pytest

from pixelshot.pipeline.datasets.sources.products import NAME, Products
from pixelshot.pipeline.datasets.synthetic.crops import Views

PRODUCTS = Products(source="products", size=8, path="data")


@pytest.fixture(scope="module")
def views(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared") / "views"
    return Views(source="views", size=8, products=20).prepare_dataset(directory, directory), directory / "raw"


def test_path_accepts_zip_file_and_overrides_optional(views, tmp_path):
    source = Products(source="products", path=views[1] / f"{NAME}.zip", optional=True)
    assert (source.locate_raw_files(tmp_path), source.is_skippable) == ([source.path], False)


@pytest.mark.parametrize("path", ["data", f"data/{NAME}"])
def test_extracted_files_match_zip_archive(path, views, tmp_path):
    expected, raw_directory = views
    shutil.unpack_archive(raw_directory / f"{NAME}.zip", tmp_path / "data")
    index = tmp_path / "data" / NAME / "Ebay_train.txt"
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b" \r\n") + b"\r\n")
    dataset = Products(source="products", size=8, path=path).prepare_dataset(tmp_path, tmp_path / "out")
    assert dataset.metadata.fingerprint == expected.metadata.fingerprint
    assert (dataset.val.names, dataset.test.names) == (["10"], ["17", "18", "19", "20"])
    assert np.diff(dataset.test.offsets).tolist() == [3, 4, 5, 6]


def test_missing_indexed_photo_is_listed_as_damaged(views, tmp_path):
    shutil.unpack_archive(views[1] / f"{NAME}.zip", tmp_path / "data")
    (tmp_path / "data" / NAME / "crops_final/3_1.JPG").unlink()
    assert PRODUCTS.prepare_dataset(tmp_path, tmp_path / "out").metadata.damaged == ["crops_final/3_1.JPG"]


def test_real_products_are_read_completely_into_disjoint_splits(real_data, tmp_path):
    source = Products(source="products", path=real_data)
    with zipfile.ZipFile(source.locate_raw_files(tmp_path)[0]) as archive:
        photo_count = sum(name.endswith(".JPG") for name in archive.namelist())
    dataset = source.prepare_dataset(tmp_path, tmp_path / "out")
    assert (dataset.metadata.damaged, len(dataset.train) + len(dataset.val) + len(dataset.test)) == (
        [],
        photo_count,
    )
    assert not {*dataset.train.names, *dataset.val.names} & set(dataset.test.names)
