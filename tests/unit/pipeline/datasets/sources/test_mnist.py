"""Tests for reading MNIST's IDX files."""

import gzip
import shutil

import numpy as np
import pytest
from sklearn.datasets import load_digits

from pixelshot.pipeline.datasets.sources.mnist import Mnist
from pixelshot.pipeline.datasets.synthetic.digits import Digits
from pixelshot.pipeline.errors import PipelineError

MNIST = Mnist(source="mnist", path="data")  # With a path, nothing is downloaded.


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared") / "digits"
    return Digits(source="digits").prepare_dataset(directory, directory), directory / "raw"


def test_real_mnist_has_official_counts(real_data, tmp_path):
    dataset = Mnist(source="mnist", path=real_data).prepare_dataset(tmp_path, tmp_path / "out")
    assert (dataset.metadata.origin, dataset.shape, dataset.metadata.levels) == ("real", (1, 28, 28), 2)
    assert (len(dataset.train) + len(dataset.val), len(dataset.val)) == (60_000, pytest.approx(5000, abs=10))
    assert np.diff(dataset.test.offsets).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]


def test_prepared_images_retain_labels(digits):
    dataset, _ = digits
    assert dataset.train.names == dataset.val.names == dataset.test.names == list("0123456789")
    counts = sum(np.diff(image_sets.offsets) for image_sets in (dataset.train, dataset.val, dataset.test))
    assert counts.tolist() == np.bincount(load_digits().target).tolist()
    train, test = (
        image_sets.images.reshape(len(image_sets), -1).astype(float)
        for image_sets in (dataset.train, dataset.test)
    )
    nearest_indices = np.argmin(np.square(train).sum(1) - 2 * test @ train.T, axis=1)
    assert (dataset.train.groups[nearest_indices] == dataset.test.groups).mean() > 0.9


@pytest.mark.parametrize(
    ("format_path", "decompress"),
    [
        (lambda name: f"mnist/{name}.gz", False),
        (lambda name: name, True),
        (lambda name: f"{name}.gz", True),
        (lambda name: f"MNIST/raw/{name}", True),
        (lambda name: f"mnist/{name.replace('-idx', '.idx')}", True),
    ],
    ids=["gzipped", "decompressed", "decompressed-with-gz-suffix", "torchvision", "dotted"],
)
def test_all_file_layouts_have_same_fingerprint(format_path, decompress, digits, tmp_path):
    expected, raw_directory = digits
    for file in raw_directory.iterdir():
        path = tmp_path / "data" / format_path(file.stem)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.decompress(file.read_bytes()) if decompress else file.read_bytes())
    metadata = MNIST.prepare_dataset(tmp_path, tmp_path / "out").metadata
    assert (metadata.fingerprint, metadata.origin) == (expected.metadata.fingerprint, "sample")


@pytest.mark.parametrize(
    ("corrupt_contents", "message"),
    [
        (lambda data, raw_directory: data[:-20], "is damaged"),
        (lambda data, raw_directory: gzip.decompress(data)[:-1], "is damaged"),
        (lambda data, raw_directory: b"", "is damaged"),
        (
            lambda data, raw_directory: (raw_directory / "t10k-labels-idx1-ubyte.gz").read_bytes(),
            "has 200 labels",
        ),
    ],
)
def test_prepare_reports_corrupt_file(corrupt_contents, message, digits, tmp_path):
    raw_directory = shutil.copytree(digits[1], tmp_path / "data")
    labels = raw_directory / "train-labels-idx1-ubyte.gz"
    labels.write_bytes(corrupt_contents(labels.read_bytes(), raw_directory))
    with pytest.raises(PipelineError, match=f"{labels.name} {message}"):
        MNIST.prepare_dataset(tmp_path, tmp_path / "out")
