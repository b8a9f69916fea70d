"""Tests for the synthetic substitute for Omniglot."""

import numpy as np

from pixelshot.pipeline.datasets.sources import omniglot
from pixelshot.pipeline.datasets.storage import Dataset


def test_glyphs_are_distinct_and_have_demo_origin(glyphs):
    dataset = Dataset.open(glyphs)
    assert (dataset.metadata.origin, dataset.shape) == ("demo", (1, 26, 26))
    assert dataset.test.names == [f"Georgian/character0{i}" for i in (1, 2, 3)]
    assert 0.03 < dataset.train.images.mean() < 0.25
    assert len(np.unique(dataset.train.digests)) > 0.95 * len(dataset.train)
    originals = np.load(glyphs / "train" / "originals.npy")
    assert np.array_equal(
        [omniglot.pool_drawings(drawing) for drawing in originals], dataset.train.images[:, 0]
    )
