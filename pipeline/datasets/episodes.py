"""Seeded sampling of episodes. An episode is a target image and its support set."""

from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pixelshot.models.base import Episodes, copy_to_device
from pixelshot.models.orientations import ORIENTATION_COUNT, orient_images
from pixelshot.pipeline.datasets.augmentation import (
    Augmentation,
    draw_offsets,
    draw_orientation,
    draw_warps,
    pool_ink,
    unpack_ink,
    warp_ink,
)
from pixelshot.pipeline.datasets.storage import Dataset, ImageSets
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.validation import Settings

EVALUATION_SEED = 20_180_228  # Not configurable, so that all models and runs use the same episodes.


class Task(Settings):
    """The information that a model is conditioned on."""

    supports: Literal["group", "mirror"] = "group"
    """`group`: other images of the target's group, excluding duplicates. `mirror`: the flipped target."""
    labels: bool = False
    """Whether the model receives the target's group index as a label."""


class RawEpisode(NamedTuple):
    """A target and its support set before augmentation. Stacking adds a batch axis to each field."""

    pixels: np.ndarray  # [N,C,H,W], or packed originals [N,side,bytes]
    offsets: np.ndarray  # [N,2], for pooling originals
    first_indices: np.ndarray  # [N]: for each image, the index in the episode of its first occurrence
    orientation: np.ndarray  # []


class EpisodeSampler:
    """Samples episodes with `shots` support images from one `split` of `dataset`."""

    def __init__(self, dataset: Dataset, split: str, shots: int, task: Task) -> None:
        self.image_sets: ImageSets = getattr(dataset, split)
        self.metadata, self.shots, self.task = dataset.metadata, shots, task
        self.is_usable = ~dataset.is_leaked if split == "train" else np.ones(len(self.image_sets), bool)

    @cached_property
    def targets(self) -> np.ndarray:
        """Indices of the usable images for which a support set exists."""
        targets = np.flatnonzero(self.is_usable)
        if self.shots and self.task.supports == "group":
            groups = self.image_sets.groups[targets]
            distinct_pairs = np.unique(
                np.stack([groups.astype(np.uint64), self.image_sets.digests[targets]]), axis=1
            )
            targets = targets[np.bincount(distinct_pairs[0].astype(np.int64))[groups] > 1]
        if not len(targets):
            raise PipelineError(
                f"cannot sample episodes with shots={self.shots}: no group has two different images"
            )
        return targets

    def get_unit_ids(self, targets: np.ndarray) -> np.ndarray:
        """Return a statistical unit ID for each of `targets`. Different units are independent."""
        return targets if self.metadata.independent else self.image_sets.groups[targets]

    def select_targets(self, limit: int | None = None) -> np.ndarray:
        """Return the sorted indices of all targets, or of a fixed random subset of at most `limit`."""
        return np.sort(np.random.default_rng(EVALUATION_SEED).permutation(self.targets)[:limit])

    def select_preview_targets(self, count: int) -> np.ndarray:
        """Return up to `count` targets for figures: evenly spaced (no cherry-picking), one per group."""
        targets = self.targets
        if self.task.supports == "group":
            targets = targets[np.unique(self.image_sets.groups[targets], return_index=True)[1]]
        return targets[np.unique(np.linspace(0, len(targets) - 1, count).round().astype(int))]

    def get_episodes(self, targets: np.ndarray) -> Episodes:
        """Return evaluation episodes. Each target has a fixed support set, which more shots only extend."""
        rngs = [np.random.default_rng([EVALUATION_SEED, target]) for target in targets]
        raw = self._draw_batch(targets, rngs, augment=False)
        return self._build_episodes(torch.from_numpy(raw.pixels), self._get_labels(targets))

    def iterate_batches(
        self,
        batch_size: int,
        seed: int,
        start: int = 0,
        augmentation: Augmentation | None = None,
        device: torch.device | str = "cpu",
    ) -> Iterator[Episodes]:
        """Yield shuffled training batches forever, from step `start`. Batch i depends only on `seed`, i."""
        if augmentation and augmentation.warp_probability and self.image_sets.originals is None:
            raise PipelineError(
                f"train.warp is {augmentation.warp_probability}, but only drawings stored with their "
                "unpooled originals can be warped; set train.warp to 0 for this dataset"
            )
        batch_size = min(batch_size, len(self.targets))
        batches_per_epoch = len(self.targets) // batch_size
        for step in count(start):
            epoch, batch = divmod(step, batches_per_epoch)
            if batch == 0 or step == start:
                order = np.random.default_rng([seed, epoch, 0]).permutation(self.targets)
            targets, rng = (
                order[batch * batch_size : (batch + 1) * batch_size],
                np.random.default_rng([seed, step, 1]),
            )
            raw = self._draw_batch(targets, [rng] * batch_size, augment=augmentation is not None)
            pixels, label = copy_to_device(torch.from_numpy(raw.pixels), device), self._get_labels(targets)
            if augmentation:
                pixels, transforms = self._augment_images(pixels, raw, augmentation.warp_probability, rng)
                label = transforms if augmentation.label_transforms else label
            yield self._build_episodes(pixels, label).to(device)

    def _draw_batch(self, targets: np.ndarray, rngs: list[np.random.Generator], augment: bool) -> RawEpisode:
        episodes = [
            self._draw_episode(target, rng, augment) for target, rng in zip(targets, rngs, strict=True)
        ]
        return RawEpisode(*map(np.array, zip(*episodes, strict=True)))

    def _draw_episode(self, target: int, rng: np.random.Generator, augment: bool) -> RawEpisode:
        """Read the image at index `target`, followed by any support images sampled from its group."""
        image, offset = self._read_images(np.array([target]), rng, augment)
        height, width = self.image_sets.images.shape[-2:]
        orientation = np.array(draw_orientation(height == width, rng) if augment else 0)
        if not self.shots or self.task.supports == "mirror":
            return RawEpisode(image, offset, np.arange(1), orientation)
        group = self.image_sets.groups[target]
        members = np.arange(*self.image_sets.offsets[group : group + 2])
        candidates = members[
            self.is_usable[members] & (self.image_sets.digests[members] != self.image_sets.digests[target])
        ]
        supports, offsets = self._read_images(rng.permutation(candidates)[: self.shots], rng, augment)
        # If the group has fewer candidates than `shots`, the supports repeat.
        first_indices = np.append(0, 1 + np.arange(self.shots) % len(supports))
        pixels, offsets = np.concatenate([image, supports]), np.concatenate([offset, offsets])
        return RawEpisode(pixels[first_indices], offsets[first_indices], first_indices, orientation)

    def _read_images(
        self, indices: np.ndarray, rng: np.random.Generator, augment: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the `pixels` and `offsets` fields of a `RawEpisode` for the images at `indices`."""
        if augment and self.image_sets.originals is not None:
            offsets = draw_offsets(len(indices), self.metadata.preprocessing["pool"], rng)
            return self.image_sets.originals[indices], offsets
        pixels = self.image_sets.images[indices]
        if self.metadata.binarise:
            pixels = (255 * rng.random(pixels.shape) < pixels).astype(np.uint8)
        return pixels, np.zeros((len(indices), 2), np.int64)

    def _augment_images(
        self, pixels: Tensor, raw: RawEpisode, warp_probability: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Transform `pixels` on their device. Return images [B,N,C,H,W] and transform labels [B]."""

        def upload_array(array: np.ndarray) -> Tensor:
            return copy_to_device(torch.from_numpy(array), pixels.device)

        is_warped = rng.random(len(pixels)) < warp_probability
        if self.image_sets.originals is not None:
            ink = unpack_ink(pixels.flatten(0, 1))
            if is_warped.any():
                warps = draw_warps(is_warped, pixels.shape[1], rng)
                warps = warps[np.arange(len(warps))[:, None], raw.first_indices]  # Duplicates share a warp.
                ink = warp_ink(ink, upload_array(warps).flatten(0, 1))
            pooled = pool_ink(
                ink, upload_array(raw.offsets).flatten(0, 1), self.metadata.preprocessing["pool"]
            )
            pixels = pooled.unflatten(0, pixels.shape[:2])
        transforms = upload_array(raw.orientation + ORIENTATION_COUNT * is_warped)
        return orient_images(pixels, transforms), transforms

    def _get_labels(self, targets: np.ndarray) -> Tensor | None:
        return torch.from_numpy(self.image_sets.groups[targets]) if self.task.labels else None

    def _build_episodes(self, pixels: Tensor, label: Tensor | None) -> Episodes:
        """Split `pixels` [B,N,C,H,W] into target images and support sets."""
        if self.task.supports == "mirror":
            pixels = torch.cat([pixels, *[pixels.flip(-1)] * self.shots], dim=1)
        return Episodes(pixels[:, 0], pixels[:, 1:] if self.shots else None, label)
