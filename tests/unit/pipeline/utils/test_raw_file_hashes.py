"""Fingerprints of raw files, which must be equal on every machine."""

import hashlib
import os

from pixelshot.pipeline.utils import fingerprints


def test_hash_files_depends_only_on_contents_and_relative_names(tmp_path):
    for directory in ("first", "second"):
        (tmp_path / directory / "class").mkdir(parents=True)
        (tmp_path / directory / "class/image.png").write_bytes(b"pixels")
    file = tmp_path / "second/class/image.png"
    os.utime(file, (1, 1))
    expected = fingerprints.hash_files([tmp_path / "first"])
    assert fingerprints.hash_files([tmp_path / "second"]) == expected

    replacement = tmp_path / "replacement"
    replacement.write_bytes(b"PIXELS")  # The same size and modification time.
    os.utime(replacement, (1, 1))
    replacement.replace(file)
    assert fingerprints.hash_files([tmp_path / "second"]) != expected

    (tmp_path / "first/class").rename(tmp_path / "first/other class")
    assert fingerprints.hash_files([tmp_path / "first"]) != expected


def test_hash_files_does_not_reread_unchanged_files(tmp_path, monkeypatch):
    (tmp_path / "raw.tar").write_bytes(b"pixels")
    expected = fingerprints.hash_files([tmp_path / "raw.tar"])
    monkeypatch.delattr(hashlib, "file_digest")
    assert fingerprints.hash_files([tmp_path / "raw.tar"]) == expected
