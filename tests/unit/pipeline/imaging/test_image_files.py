"""Tests for finding image files."""

from pixelshot.pipeline.imaging.image_files import find_images


def test_find_images_skips_hidden_and_unsupported_files(tmp_path):
    expected_names = ["A b.JPG", "é.tiff", "inner/c.WebP"]
    for name in [*expected_names, ".DS_Store", "._A b.JPG", "Thumbs.db", "notes.txt", "__MACOSX/d.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images(tmp_path) == [tmp_path / name for name in expected_names]
