"""Tests for reading the Grocery Store dataset."""

import shutil

import numpy as np
import pytest
from PIL import Image

from pixelshot.pipeline.datasets.sources.grocery import Grocery


@pytest.mark.parametrize("is_zipped", [False, True])
def test_official_splits_are_merged_and_split_by_product(tmp_path, is_zipped):
    repository = tmp_path / "data/GroceryStoreDataset-master"
    directories = [
        f"dataset/{side}/Fruit/{name}"
        for side in ("train", "test")
        for name in ("Apple/Gala", "Kiwi", "Lime")
    ]
    other_directories = [
        "dataset/val/Vegetables/Leek",
        "dataset/iconic-images-and-descriptions/Fruit/Kiwi",
        "sample_images/natural",
    ]
    for shade, directory in enumerate([*directories, *other_directories]):
        (repository / directory).mkdir(parents=True)
        Image.new("RGB", (9, 9), (25 * shade, 0, 0)).save(repository / directory / "001.jpg")
    if is_zipped:
        shutil.make_archive(repository, "zip", repository.parent, repository.name)
        shutil.rmtree(repository)
    dataset = Grocery(source="grocery", size=4, val_one_in=4, path="data").prepare_dataset(
        tmp_path, tmp_path / "out"
    )
    sizes = [
        dict(zip(image_sets.names, np.diff(image_sets.offsets), strict=True))
        for image_sets in (dataset.train, dataset.val, dataset.test)
    ]
    assert sizes == [{"Kiwi": 2, "Lime": 2}, {"Leek": 1}, {"Gala": 2}]
    assert dataset.metadata.origin == "sample"


def test_real_grocery_has_official_counts(real_data, tmp_path):
    dataset = Grocery(source="grocery", path=real_data).prepare_dataset(tmp_path, tmp_path / "out")
    assert [len(image_sets.names) for image_sets in (dataset.train, dataset.val, dataset.test)] == [64, 8, 9]
    assert len(dataset.train) + len(dataset.val) + len(dataset.test) == 5421
