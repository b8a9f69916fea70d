"""Tests for locating, downloading and reading Omniglot."""

import hashlib
import shutil
import socket
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image

from pixelshot.pipeline.datasets.sources import omniglot
from pixelshot.pipeline.datasets.sources.omniglot import Omniglot
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError

SUBSETS = ["images_background", "images_evaluation"]


def build_source(**settings):
    """Build an `Omniglot` source whose default `url` is a closed loopback port, so that downloads fail."""
    with socket.create_server(("127.0.0.1", 0)) as closed_socket:
        url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
    defaults = {"test_alphabets": ["Georgian"], "val_alphabets": ["Greek"], "url": url}
    return Omniglot(source="omniglot", **defaults | settings)


def extract_archives(glyphs, directory):
    for subset in SUBSETS:
        shutil.unpack_archive(glyphs / "raw" / f"{subset}.zip", directory)


def test_real_omniglot_has_official_image_and_ink_counts(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("PIXELSHOT_DATA", str(real_data))
    dataset = Omniglot(source="omniglot").prepare_dataset(tmp_path, tmp_path / "out")

    def count_totals(*splits):
        return tuple(
            np.sum([(len(split.names), len(split), int(split.images.sum())) for split in splits], axis=0)
        )

    assert count_totals(dataset.train, dataset.val) == (1_479, 29_580, 2_777_559)
    assert count_totals(dataset.test) == (144, 2_880, 245_120)
    assert (dataset.metadata.origin, dataset.metadata.counts["duplicates_left_out"]) == ("real", 1)


def test_pool_drawings_drops_last_row_and_column_and_max_pools():
    ink = np.zeros((105, 105), bool)
    ink[104, :] = ink[:, 104] = ink[3, 4] = ink[103, 100] = True
    assert np.argwhere(omniglot.pool_drawings(np.packbits(ink, axis=-1))).tolist() == [[0, 1], [25, 25]]


def copy_archives_to_subdirectory(glyphs, data_directory):
    shutil.copytree(glyphs / "raw", data_directory / "omniglot")


def copy_archives(glyphs, data_directory):
    shutil.copytree(glyphs / "raw", data_directory)


def copy_as_git_clone(glyphs, data_directory):
    shutil.copytree(glyphs / "raw", data_directory / "omniglot-master" / "python")


def extract_as_torchvision(glyphs, data_directory):
    extract_archives(glyphs, data_directory / "omniglot-py")


def extract_with_repeated_directories(glyphs, data_directory):
    for subset in SUBSETS:
        shutil.unpack_archive(glyphs / "raw" / f"{subset}.zip", data_directory / "Omniglot" / subset)


def extract_one_archive(glyphs, data_directory):
    extract_archives(glyphs, data_directory / "omniglot")
    shutil.rmtree(data_directory / "omniglot" / SUBSETS[0])
    shutil.copy(glyphs / "raw" / f"{SUBSETS[0]}.zip", data_directory / "omniglot")


def copy_archives_with_macos_metadata(glyphs, data_directory):
    copy_archives_to_subdirectory(glyphs, data_directory)
    with zipfile.ZipFile(data_directory / "omniglot" / f"{SUBSETS[0]}.zip", "a") as archive:
        archive.writestr(f"__MACOSX/{SUBSETS[0]}/Arabic/character01/._01.png", b"resource fork")
        archive.writestr(f"{SUBSETS[0]}/Arabic/.DS_Store", b"")


def extract_and_convert_to_rgb(glyphs, data_directory):
    extract_archives(glyphs, data_directory / "omniglot")
    for file in list(data_directory.rglob("01.png")):
        Image.open(file).convert("RGB").save(file)
        file.rename(file.with_suffix(".PNG"))


LAYOUTS = [
    copy_archives_to_subdirectory,
    copy_archives,
    copy_as_git_clone,
    extract_as_torchvision,
    extract_with_repeated_directories,
    extract_one_archive,
    copy_archives_with_macos_metadata,
    extract_and_convert_to_rgb,
]


@pytest.mark.parametrize("create_layout", LAYOUTS)
def test_all_file_layouts_have_same_fingerprint(create_layout, glyphs, tmp_path, monkeypatch):
    create_layout(glyphs, tmp_path / "my data")
    monkeypatch.setenv("PIXELSHOT_DATA", "my data")
    metadata = build_source().prepare_dataset(tmp_path, tmp_path / "out").metadata
    assert metadata.fingerprint == Dataset.open(glyphs).metadata.fingerprint
    assert metadata.origin == "sample"


@pytest.fixture
def mirror_url(glyphs):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=glyphs / "raw"))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


def test_missing_files_are_downloaded_once(mirror_url, glyphs, tmp_path, monkeypatch):
    for subset in SUBSETS:
        md5 = hashlib.md5((glyphs / "raw" / f"{subset}.zip").read_bytes()).hexdigest()
        monkeypatch.setitem(omniglot.CHECKSUMS, subset, md5)
    expected = [tmp_path / "data" / "omniglot" / f"{subset}.zip" for subset in SUBSETS]
    assert build_source(url=mirror_url).locate_raw_files(tmp_path) == expected
    assert build_source().locate_raw_files(tmp_path) == expected


def test_download_with_checksum_mismatch_is_discarded(mirror_url, tmp_path):
    with pytest.raises(PipelineError, match=r"MD5 hash .* does not match"):
        build_source(url=mirror_url).locate_raw_files(tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize(
    ("path", "expected_directory"), [(None, "data/omniglot"), ("elsewhere", "elsewhere")]
)
def test_missing_data_error_names_file_and_directory(path, expected_directory, tmp_path):
    with pytest.raises(PipelineError, match=r"/images_background\.zip") as error:
        build_source(path=path).locate_raw_files(tmp_path)
    assert str(tmp_path / expected_directory) in str(error.value)


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:60])


@pytest.mark.parametrize(
    ("corrupt_file", "message"),
    [
        (truncate_file, r"Arabic/character02/03\.png is damaged"),
        (lambda file: Image.open(file).resize((28, 28)).save(file), r"03\.png is 28x28 pixels"),
        (lambda file: shutil.rmtree(file.parents[2] / "Georgian"), "no alphabet named Georgian"),
    ],
)
def test_prepare_reports_invalid_files_and_writes_no_output(corrupt_file, message, glyphs, tmp_path):
    extract_archives(glyphs, tmp_path / "raw")
    corrupt_file(tmp_path / "raw" / SUBSETS[0] / "Arabic" / "character02" / "03.png")
    with pytest.raises(PipelineError, match=message):
        build_source(path="raw").prepare_dataset(tmp_path, tmp_path / "sets" / "out")
    assert list((tmp_path / "sets").iterdir()) == []


def test_prepare_reports_truncated_zip(glyphs, tmp_path):
    copy_archives_to_subdirectory(glyphs, tmp_path / "data")
    truncate_file(tmp_path / "data" / "omniglot" / f"{SUBSETS[1]}.zip")
    with pytest.raises(PipelineError, match=r"images_evaluation\.zip is damaged"):
        build_source().prepare_dataset(tmp_path, tmp_path / "out")
