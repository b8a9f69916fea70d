"""A synthetic substitute for MNIST: scikit-learn's 8x8 digits, upsampled."""

import gzip
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from pixelshot.pipeline.datasets.sources.mnist import CHECKSUMS, IdxLayout
from pixelshot.pipeline.datasets.synthetic.base import SyntheticSource

TEST_IMAGE_COUNT = 200


class Digits(SyntheticSource, IdxLayout):
    source: Literal["digits"]

    def describe_dataset(self) -> str:
        return "scikit-learn's handwritten digits (Alpaydin and Kaynak), enlarged and binarised at random"

    def write_raw_files(self, directory: Path) -> list[Path]:
        # Deferred: scikit-learn is slow to import, and every command imports this module.
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = np.stack([_upsample_digit(image) for image in digits.images])
        test_indices, train_indices = np.split(
            np.random.default_rng(self.seed).permutation(len(images)), [TEST_IMAGE_COUNT]
        )
        arrays = [
            images[train_indices],
            digits.target[train_indices],
            images[test_indices],
            digits.target[test_indices],
        ]
        paths = [directory / f"{name}.gz" for name in CHECKSUMS]
        for path, array in zip(paths, arrays, strict=True):
            header = np.array([0x800 + array.ndim, *array.shape], ">u4")
            path.write_bytes(gzip.compress(header.tobytes() + array.astype(np.uint8).tobytes()))
        return paths


def _upsample_digit(digit: np.ndarray) -> np.ndarray:
    """Convert `digit` [8,8], with values from 0 to 16, to a sharp 20x20 digit padded to 28x28 as in MNIST."""
    resized = np.asarray(Image.fromarray(digit.astype(np.float32)).resize((20, 20), Image.Resampling.BICUBIC))
    return np.pad(np.clip((resized - 7) * 64, 0, 255), 4)
