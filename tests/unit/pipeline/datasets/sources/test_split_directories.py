"""Tests for recognizing train, validation and test directories in a user's directory tree."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pixelshot.pipeline.datasets.sources.directory import DirectorySource, find_splits
from pixelshot.pipeline.datasets.storage import SPLITS
from pixelshot.pipeline.errors import PipelineError


@pytest.fixture(autouse=True)
def change_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def create_tree(layout):
    """Write 2 images per directory, or none if it ends in `/`. Return each grey level's directory."""
    directories = {}
    for directory in layout.split():
        Path("root", directory).mkdir(parents=True, exist_ok=True)
        for index in range(0 if directory.endswith("/") else 2):
            Image.new("L", (2, 2), len(directories)).save(Path("root", directory, f"{index}.png"))
            directories[len(directories)] = directory
    return directories


def prepare_tree(layout):
    """Prepare `layout`. Return the metadata, and the source directories of each split's images."""
    directories = create_tree(layout)
    dataset = DirectorySource(source="folders", path="root", kind="photos", size=2).prepare_dataset(
        Path(), Path("prepared")
    )
    levels = {split: np.unique(getattr(dataset, split).images) for split in SPLITS}
    return dataset.metadata, {split: {directories[level] for level in levels[split]} for split in SPLITS}


@pytest.mark.parametrize(
    ("train", "val", "test"),
    [
        ("train/a train/b", "val/c", "test/d"),
        ("TRAIN/a TRAIN/b", "Valid/a Valid/b", "tEsT/a tEsT/b"),
        ("Training/a", "validation/b", "Testing/c"),
        ("v2/data/train/a", "v2/data/val/b", "v2/data/test/c"),
        ("a/train b/train c/train", "a/val b/val", "a/test b/test"),
        ("one/train/a two/train/a", "one/val/b", "two/test/b"),
        ("training_set/a", "ValidationSet/b", "testdata/c"),
        ("seg_train/seg_train/a", "seg_val/seg_val/a", "seg_test/seg_test/a"),
        ("train2014/a", "val2017/b", "test2015/c"),
        ("images_background/Greek/a", "val/Latin/a", "images_evaluation/Tibetan/a"),
        ("train/a train/test train/train", "val/a val/test", "test/a test/train"),
    ],
)
def test_split_directories_determine_splits(train, val, test):
    _, actual = prepare_tree(f"{train} {val} {test}")
    assert actual == {"train": set(train.split()), "val": set(val.split()), "test": set(test.split())}


@pytest.mark.parametrize(("provided_split", "missing_split"), [("test", "val"), ("val", "test")])
@pytest.mark.parametrize("pattern", ["{split}/{name}", "{name}/{split}"])
def test_missing_split_is_held_out_from_train(pattern, provided_split, missing_split):
    expected = {
        split: {pattern.format(split=split, name=name) for name in "abc"}
        for split in ("train", provided_split)
    }
    _, actual = prepare_tree(" ".join(expected["train"] | expected[provided_split]))
    # A held-out test class must not select the weights through its validation images.
    excluded = {path.replace("train", "val") for path in actual[missing_split]}
    assert actual[provided_split] == expected[provided_split] - excluded
    assert actual["train"] | actual[missing_split] == expected["train"]
    assert (len(actual["train"]), len(actual[missing_split])) == (2, 1)


@pytest.mark.parametrize(
    ("layout", "suffix"),
    [
        ("train/a val/b test/c annotations/ test_labels/", "at 2x2"),
        ("train/a val/b test/a test/c", "1 of the 2 test concepts also have training images"),
        ("train/train/a val/b test/test/a", "1 of the 1 test concepts also have training images"),
    ],
)
def test_description_counts_test_classes_with_training_images(layout, suffix):
    assert prepare_tree(layout)[0].description.endswith(suffix)


@pytest.mark.parametrize(
    "layout",
    ["bus train tram", "bullet_train test_tube valley", "test1 test2 contest", "rail/train rail/tram"],
)
def test_classes_named_like_splits_remain_classes(layout):
    create_tree(layout)
    splits = find_splits(Path("root"))
    assert {split: set(classes) for split, classes in splits.items()} == {"train": set(layout.split())}


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ("a b c test", "root/test is named like a split, but root/a/0.png is in no split.*rename it"),
        ("a b c test/a", "root/test is named like a split, but root/a/0.png is in no split"),
        ("a a/test b c", "root/a/test is named like a split, but root/a/0.png is in no split"),
        ("train/a train/b test/a extra/a", "root/extra/a/0.png is in no split"),
        ("train/a train/b holdout/a", "root/holdout/a/0.png is in no split"),
        (". train/a train/b test/a", "root/0.png is in no split"),
        ("train/a val/b valid/c", "root/val and root/valid are both named like the val split"),
        ("trainA trainB testA testB", "root/testA and root/testB are both named like the test split"),
        ("val/a test/b", "no train directory"),
        ("train/a train/b val/a", "the val split is empty"),
        ("train test", "must have a subdirectory for each class"),
        ("data/train data/val data/test", "must have a subdirectory for each class"),
        ("data/train/a data/train/b data/test", "root/data/test must have a subdirectory for each class"),
        ("train/a train/b train/c test/", "root/test is named like a split, but contains no images"),
        ("train/a train/b train/c/ test/a", "root/train/c contains no PNG"),
        ("a/train a/test b/train b/test c/train/", "root/c contains no PNG"),
        (
            "train/train/a train/val/a test/a",
            "root/train/val is named like a val split, but is inside the train",
        ),
        (
            "train/a/train train/a/test",
            "root/train/a/test is named like a test split, but is inside the train",
        ),
    ],
)
def test_ambiguous_layout_raises_specific_error(layout, message):
    with pytest.raises(PipelineError, match=message):
        prepare_tree(layout)
