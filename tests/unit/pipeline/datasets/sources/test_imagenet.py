"""Tests for reading ImageNet."""

import shutil
import tarfile

import pytest
from drawings import EXIF_WITH_INVALID_BYTE_ORDER, encode_image, make_quadrant_image

from pixelshot.pipeline.datasets.sources import photos
from pixelshot.pipeline.datasets.sources.imagenet import ImageNet
from pixelshot.pipeline.datasets.synthetic.crops import Crops
from pixelshot.pipeline.errors import PipelineError

IMAGENET = ImageNet(source="imagenet", size=8, val_one_in=10, path="data")


@pytest.fixture(scope="module")
def crops(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prepared") / "crops"
    return Crops(source="crops", size=8, photos=50).prepare_dataset(directory, directory), directory / "raw"


def extract_imagenet(raw_directory, directory):
    with tarfile.open(raw_directory / "ILSVRC2012_img_train.tar") as outer:
        for class_tar in outer:
            with tarfile.open(fileobj=outer.extractfile(class_tar)) as inner:
                inner.extractall(directory / "train" / class_tar.name.removesuffix(".tar"), filter="data")
    shutil.unpack_archive(raw_directory / "ILSVRC2012_img_val.tar", directory / "val", filter="data")
    (directory / "train" / ".DS_Store").touch()
    (directory / "val" / "._ILSVRC2012_val_00000001.JPEG").touch()


@pytest.mark.parametrize(
    "subdirectory", [".", "imagenet", "ILSVRC/Data/CLS-LOC", "imagenet-kaggle/ILSVRC/Data/CLS-LOC"]
)
def test_extracted_files_match_tar_archives(subdirectory, crops, tmp_path):
    expected, raw_directory = crops
    extract_imagenet(raw_directory, tmp_path / "data" / subdirectory)
    assert (
        IMAGENET.prepare_dataset(tmp_path, tmp_path / "out").metadata.fingerprint
        == expected.metadata.fingerprint
    )
    assert (len(expected.train), len(expected.val), len(expected.test)) == (36, 4, 10)


def test_val_class_directories_do_not_change_test_set(crops, tmp_path):
    expected, raw_directory = crops
    extract_imagenet(raw_directory, tmp_path / "data")
    for i, file in enumerate(sorted((tmp_path / "data/val").glob("I*"))):
        (file.parent / f"n{i % 3}").mkdir(exist_ok=True)
        file.rename(file.parent / f"n{i % 3}" / file.name)
    test = IMAGENET.prepare_dataset(tmp_path, tmp_path / "out").test
    assert sorted(test.digests) == sorted(expected.test.digests)


def test_class_tars_in_data_directory_must_all_be_extracted(crops, tmp_path):
    extract_imagenet(crops[1], tmp_path / "data")
    shutil.unpack_archive(crops[1] / "ILSVRC2012_img_train.tar", tmp_path / "data/train", filter="data")
    source = ImageNet(source="imagenet", size=8, val_one_in=10)
    assert (
        source.prepare_dataset(tmp_path, tmp_path / "out").metadata.fingerprint
        == crops[0].metadata.fingerprint
    )

    shutil.rmtree(tmp_path / "data/train/n00000001")
    with pytest.raises(PipelineError, match="partially extracted"):
        source.prepare_dataset(tmp_path, tmp_path / "out")


def test_prepare_reports_broken_symlink(crops, tmp_path):
    extract_imagenet(crops[1], tmp_path / "data")
    (tmp_path / "data/train/n9").symlink_to(tmp_path / "unmounted")
    with pytest.raises(PipelineError, match="n9 is a broken symbolic link"):
        IMAGENET.prepare_dataset(tmp_path, tmp_path / "out")


def test_damaged_photos_are_listed_and_counted(crops, tmp_path):
    extract_imagenet(crops[1], tmp_path / "data")
    truncated, empty, misnamed = sorted((tmp_path / "data/val").glob("I*"))[:3]
    truncated.write_bytes(truncated.read_bytes()[:-100])
    empty.write_bytes(b"")
    misnamed.write_bytes(encode_image(make_quadrant_image(), "PNG", exif=EXIF_WITH_INVALID_BYTE_ORDER))
    metadata = IMAGENET.prepare_dataset(tmp_path, tmp_path / "out").metadata
    assert metadata.damaged == [f"val/{truncated.name}", f"val/{empty.name}"]
    assert (metadata.counts["damaged_files"], metadata.counts["test_images"]) == (2, 8)


@pytest.mark.parametrize("member_index", [1, 2])
@pytest.mark.parametrize("byte_offset", [0, 100, 700])
def test_prepare_rejects_tar_truncated_at_any_offset(member_index, byte_offset, crops, tmp_path):
    path = shutil.copytree(crops[1], tmp_path / "data") / "ILSVRC2012_img_train.tar"
    with tarfile.open(path) as archive:
        end = archive.getmembers()[member_index].offset + byte_offset
    path.write_bytes(path.read_bytes()[:end])
    with pytest.raises(PipelineError, match=r"ILSVRC2012_img_train\.tar is damaged"):
        IMAGENET.prepare_dataset(tmp_path, tmp_path / "out")


def test_interrupted_prepare_writes_no_output(crops, tmp_path, monkeypatch):
    def interrupt_iteration(decoded, **_):
        yield next(decoded)
        list(decoded)
        raise KeyboardInterrupt

    shutil.copytree(crops[1], tmp_path / "data")
    monkeypatch.setattr(photos, "tqdm", interrupt_iteration)
    with pytest.raises(KeyboardInterrupt):
        IMAGENET.prepare_dataset(tmp_path, tmp_path / "sets" / "out")
    assert list((tmp_path / "sets").iterdir()) == []


def test_real_imagenet_sample_is_read_completely(real_data, tmp_path):
    source = ImageNet(source="imagenet", size=24, path=real_data)
    with tarfile.open(source.locate_raw_files(tmp_path)[1]) as archive:
        photo_count = len(archive.getnames())
    if photo_count > 5000:
        pytest.skip("the complete ImageNet dataset is too large for a test")
    dataset = source.prepare_dataset(tmp_path, tmp_path / "out")
    assert (dataset.metadata.origin, dataset.metadata.damaged, len(dataset.test)) == (
        "sample",
        [],
        photo_count,
    )
    assert 100 < dataset.train.images.mean() < 130
