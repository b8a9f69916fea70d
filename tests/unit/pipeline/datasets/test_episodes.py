"""Tests for episode sampling, and for the stored image sets that it reads."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.storage import Dataset, DatasetMetadata, write_splits
from pixelshot.pipeline.errors import PipelineError

# Lists of pixel values, one per group. A value that repeats within a group represents a duplicate file.
GROUPS = st.lists(st.lists(st.integers(0, 6), min_size=1, max_size=8), max_size=4).map(
    lambda groups: [*groups, [0, 1]]
)


def build_dataset(train, val=([200, 201],), test=([202, 203],), **metadata):
    """Build a dataset of two-pixel images: the group index, and a value from the group's list."""
    splits = {"train": train, "val": val, "test": test}
    images = (
        (split, f"g{group_index}", np.array([group_index, value]))
        for split, groups in splits.items()
        for group_index, values in enumerate(groups)
        for value in values
    )
    with tempfile.TemporaryDirectory() as temp_directory:
        write_splits(Path(temp_directory), (1, 1, 2), images)
        return Dataset.finalize(
            Path(temp_directory),
            DatasetMetadata(origin="demo", description="", levels=256, preprocessing={}, **metadata),
        )


def build_sampler(groups, shots, task=None, **metadata):
    return EpisodeSampler(build_dataset(groups, **metadata), "train", shots, task or Task())


@given(GROUPS)
def test_image_sets_round_trip(groups):
    image_sets = build_dataset(groups).train
    assert [
        values.tolist() for values in np.split(image_sets.images[:, 0, 0, 1], image_sets.offsets[1:-1])
    ] == groups
    assert image_sets.groups.tolist() == image_sets.images[:, 0, 0, 0].tolist()


@given(GROUPS, st.integers(1, 9), st.integers(0, 99))
def test_supports_share_target_group_and_exclude_duplicates(groups, shots, seed):
    sampler = build_sampler(groups, shots)
    assert len(sampler.targets) == sum(len(values) for values in groups if len(set(values)) > 1)
    for images, support, _ in (
        sampler.get_episodes(sampler.targets),
        *islice(sampler.iterate_batches(4, seed), 5),
    ):
        assert support.shape[1] == shots
        assert (support[..., 0] == images[:, None, ..., 0]).all()
        assert (support[..., 1] != images[:, None, ..., 1]).all()


@pytest.mark.parametrize("binarise", [False, True])
def test_evaluation_supports_are_nested_and_independent_of_other_targets(binarise):
    groups = [range(110, 130)] * 3
    eight_shot = build_sampler(groups, 8, binarise=binarise).get_episodes(np.arange(60))
    assert binarise or all(len(support.unique(dim=0)) == 8 for support in eight_shot.support)
    for shots in (0, 1, 2, 4):
        fewer_shot = build_sampler(groups, shots, binarise=binarise).get_episodes(np.arange(7, 30))
        assert torch.equal(fewer_shot.images, eight_shot.images[7:30])
        assert (
            fewer_shot.support is None
            if shots == 0
            else torch.equal(fewer_shot.support, eight_shot.support[7:30, :shots])
        )


def test_binarisation_resamples_grey_levels_for_each_batch():
    sampler = build_sampler([[0], [51], [255]], 0, Task(labels=True), binarise=True)
    batches = list(islice(sampler.iterate_batches(3, seed=0), 1000))
    ink = torch.stack([batch.images[batch.label.argsort(), 0, 0, 1] for batch in batches]).float().mean(0)
    assert (ink[0], ink[1], ink[2]) == (0, pytest.approx(0.2, abs=0.04), 1)


def test_mirror_support_is_horizontally_flipped_target():
    images, support, _ = build_sampler([[7], [9]], 1, Task(supports="mirror")).get_episodes(np.arange(2))
    assert (images.flatten().tolist(), support.flatten().tolist()) == ([0, 7, 1, 9], [7, 0, 9, 1])


def test_units_are_groups_unless_images_are_independent():
    assert build_sampler([[1, 2], [3, 4]], 1).get_unit_ids(np.arange(4)).tolist() == [0, 0, 1, 1]
    assert build_sampler([[1, 2], [3, 4]], 1, independent=True).get_unit_ids(np.arange(4)).tolist() == [
        0,
        1,
        2,
        3,
    ]


def test_batches_cover_each_epoch_and_resume_from_start_step():
    sampler = build_sampler([range(6)] * 2, 2)
    batches = list(islice(sampler.iterate_batches(4, seed=0), 8))
    assert len(torch.cat([batch.images for batch in batches[3:6]]).unique(dim=0)) == 12
    assert not torch.equal(batches[0].images, batches[3].images)
    for expected, resumed in zip(batches[4:], sampler.iterate_batches(4, seed=0, start=4), strict=False):
        assert torch.equal(expected.images, resumed.images)
        assert torch.equal(expected.support, resumed.support)


def test_cross_split_duplicates_are_counted_and_excluded_from_training():
    dataset = build_dataset([[0, 1, 2, 3, 4]], val=[[0, 5]], test=[[1, 6]])
    assert dataset.metadata.counts["duplicates_left_out"] == 2
    images, support, _ = next(EpisodeSampler(dataset, "train", 4, Task()).iterate_batches(8, seed=0))
    assert set(images[..., 1].flatten().tolist()) == set(support[..., 1].flatten().tolist()) == {2, 3, 4}


def test_sampler_rejects_groups_without_distinct_images():
    with pytest.raises(PipelineError, match="no group has two different images"):
        build_sampler([[0], [1, 1]], 1).select_targets()
