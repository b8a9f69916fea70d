"""Tests for episode augmentation: orientations, pooling offsets and warps."""

from itertools import islice, product

import numpy as np
import pytest
import torch

from pixelshot.models.orientations import ORIENTATION_COUNT, TRANSFORM_COUNT, orient_images
from pixelshot.pipeline.datasets.augmentation import (
    WARP_DEGREE,
    Augmentation,
    draw_offsets,
    draw_orientation,
    pool_ink,
    unpack_ink,
    warp_ink,
)
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.sources.omniglot import pool_drawings
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.training.settings import TrainingConfig


def draw_batch(dataset, shots=3, **augmentation):
    return next(
        EpisodeSampler(dataset, "train", shots, Task()).iterate_batches(
            48, 0, 0, Augmentation(**augmentation)
        )
    )


@pytest.mark.parametrize(("shape", "expected_count"), [((1, 3, 3), 8), ((2, 2, 3), 4)])
def test_draw_orientation_covers_all_shape_preserving_orientations(shape, expected_count):
    pixels, rng = torch.arange(np.prod(shape)).view(shape), np.random.default_rng(0)
    orientations = torch.tensor([draw_orientation(shape[1] == shape[2], rng) for _ in range(100)])
    assert len(orientations.unique()) == expected_count
    assert orient_images(pixels.expand(100, *shape), orientations).unique(dim=0).shape == (
        expected_count,
        *shape,
    )


def test_pool_ink_equals_standard_pooling_of_shifted_drawing():
    rng = np.random.default_rng(0)
    ink = np.pad(rng.random((99, 99)) < 0.03, 3)
    expected = {
        pool_drawings(np.packbits(np.roll(ink, shift, (0, 1)), axis=-1)).tobytes()
        for shift in product((-2, -1, 0, 1), repeat=2)
    }
    unpacked = unpack_ink(torch.from_numpy(np.packbits(ink, axis=-1)).expand(200, -1, -1))
    pooled = pool_ink(unpacked, torch.from_numpy(draw_offsets(200, 4, rng)), 4)
    assert {pixels.tobytes() for pixels in pooled.numpy()} == expected


def test_warp_ink_rotates_with_linear_coefficients():
    ink = torch.from_numpy(np.random.default_rng(0).random((1, 105, 105)) < 0.1).byte()
    coefficients = torch.zeros(1, 2, WARP_DEGREE + 1, WARP_DEGREE + 1)
    coefficients[0, 0, 1, 0], coefficients[0, 1, 0, 1] = -1, 1  # Pixel (x, y) reads (-y, x).
    assert torch.equal(warp_ink(ink, coefficients), ink.rot90(1, (1, 2)))


def test_label_identifies_warped_episodes(glyphs):
    dataset = Dataset.open(glyphs)
    unwarped, mixed = (draw_batch(dataset, warp_probability=p, label_transforms=True) for p in (0, 0.5))
    is_warped = mixed.label >= ORIENTATION_COUNT
    assert torch.equal(mixed.label % ORIENTATION_COUNT, unwarped.label)
    assert torch.equal((mixed.support != unwarped.support).flatten(1).any(1), is_warped)
    assert 0 < is_warped.sum() < len(is_warped)
    assert mixed.label.max() < TRANSFORM_COUNT
    assert mixed.support[is_warped].sum() / unwarped.support[is_warped].sum() == pytest.approx(1, abs=0.1)


def test_label_equals_episode_orientation(glyphs):
    dataset = Dataset.open(glyphs)
    dataset.train.__dict__["originals"] = None
    images, _, label = draw_batch(dataset, label_transforms=True)
    stored = torch.tensor(dataset.train.images)
    for image, orientation in zip(images, label, strict=True):
        assert (orient_images(stored, orientation.expand(len(stored))) == image).flatten(1).all(1).any()
    assert draw_batch(dataset).label is None


def test_warp_requires_originals_and_augment(glyphs):
    dataset = Dataset.open(glyphs)
    dataset.train.__dict__["originals"] = None
    with pytest.raises(PipelineError, match=r"train\.warp is 0\.5, but only drawings"):
        draw_batch(dataset, warp_probability=0.5)
    with pytest.raises(ValueError, match="needs augment"):
        TrainingConfig(steps=1, warp=0.5)


def test_episode_images_share_orientation_and_group(glyphs):
    dataset = Dataset.open(glyphs)
    dataset.train.__dict__["originals"] = None  # Only orientations apply, so the images can be identified.
    transforms = [
        lambda x, rotation=rotation, step=step: np.rot90(x[..., ::step], rotation, (-2, -1))
        for rotation in range(4)
        for step in (1, -1)
    ]
    origins_by_image = {}
    for (index, transform), (image, group) in product(
        enumerate(transforms), zip(dataset.train.images, dataset.train.groups, strict=True)
    ):
        origins_by_image.setdefault(transform(image).tobytes(), set()).add((index, group))
    observed_transforms = set()
    batches = EpisodeSampler(dataset, "train", 3, Task()).iterate_batches(8, 0, augmentation=Augmentation())
    for images, support, _ in islice(batches, 8):
        for episode in torch.cat([images[:, None], support], dim=1).numpy():
            shared_origins = set.intersection(*(origins_by_image[image.tobytes()] for image in episode))
            assert shared_origins
            observed_transforms |= {index for index, _ in shared_origins}
    assert len(observed_transforms) == 8


@pytest.mark.parametrize("warp_probability", [0, 1])
def test_repeated_supports_remain_identical(glyphs, warp_probability):
    support = draw_batch(Dataset.open(glyphs), 8, warp_probability=warp_probability).support
    assert torch.equal(support[:, 5:], support[:, :3])  # A group has only 5 images besides the target.
