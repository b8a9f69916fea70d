"""Tests for the behaviour that all photo sources share: decoding, cropping and origin detection."""

import io
import struct

import numpy as np
import pytest
from drawings import EXIF_WITH_INVALID_BYTE_ORDER, QUADRANT_COLOURS, encode_image, make_quadrant_image
from PIL import ExifTags, Image, ImageOps

from pixelshot.pipeline.datasets.sources import photos
from pixelshot.pipeline.datasets.sources.imagenet import ImageNet
from pixelshot.pipeline.datasets.sources.photos import crop_square
from pixelshot.pipeline.datasets.sources.products import NAME, Products
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.image_files import open_image

IMAGENET = ImageNet(source="imagenet", size=8, val_one_in=10, path="data")
PRODUCTS = Products(source="products", size=8, path="data")


def encode_rotated_image():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return encode_image(make_quadrant_image().transpose(Image.Transpose.ROTATE_90), exif=exif)


@pytest.mark.parametrize(
    "data",
    [
        encode_image(make_quadrant_image()),
        encode_image(make_quadrant_image(), "PNG"),
        encode_image(make_quadrant_image().convert("CMYK")),
        encode_rotated_image(),
    ],
    ids=["jpeg", "png", "cmyk", "exif"],
)
def test_crop_square_returns_upright_centre_for_all_encodings(data):
    pixels = crop_square(data, 12).transpose(1, 2, 0)
    np.testing.assert_allclose(pixels[2::7, 2::7], QUADRANT_COLOURS, atol=6)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_crop_square_applies_orientation_despite_mistyped_tag(orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = orientation, "72"
    data = encode_image(make_quadrant_image(), exif=exif)
    expected = crop_square(encode_image(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), "PNG"), 64)
    mistyped = data.replace(b"\x01\x0f\x00\x02", b"\x01\x1a\x00\x02")  # The text becomes XResolution.
    assert mistyped != data
    assert np.array_equal(crop_square(mistyped, 64), expected)


def pack_exif(*entries):
    """Build big-endian EXIF data from (tag, type, count, 4 value bytes) entries."""
    directory = b"".join(struct.pack(">HHL4s", *entry) for entry in entries)
    return b"Exif\0\0MM\0*" + struct.pack(">LH", 8, len(entries)) + directory + bytes(4)


ROTATION_ENTRY = (ExifTags.Base.Orientation, 3, 1, b"\0\6")
# Case name -> (EXIF data, expected rotation in degrees).
MALFORMED_EXIF = {
    "byte-order": (EXIF_WITH_INVALID_BYTE_ORDER, 0),
    "truncated": (b"Exif\0\0MM\0*\0", 0),
    "orientation": (pack_exif((ExifTags.Base.Orientation, 3, 2, b"\0\1\0\1")), 0),
    "resolution-offset": (pack_exif(ROTATION_ENTRY, (ExifTags.Base.XResolution, 5, 1, b"\0\0\xff\xff")), 270),
}


@pytest.mark.parametrize(
    ("file_format", "options"), [("JPEG", {}), ("JPEG", {"dpi": (72, 72)}), ("PNG", {}), ("WEBP", {})]
)
@pytest.mark.parametrize("case", MALFORMED_EXIF)
@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
def test_malformed_exif_does_not_change_pixels(case, file_format, options, tmp_path):
    exif, degrees = MALFORMED_EXIF[case]
    expected = Image.open(io.BytesIO(encode_image(make_quadrant_image(), file_format))).rotate(
        degrees, expand=True
    )
    data = encode_image(make_quadrant_image(), file_format, exif=exif, **options)
    (tmp_path / "photo").write_bytes(data)
    assert np.array_equal(open_image(tmp_path / "photo"), expected)
    assert np.array_equal(crop_square(data, 64), crop_square(encode_image(expected, "PNG"), 64))


def test_crop_square_scales_16_bit_images():
    grey = np.asarray(make_quadrant_image().convert("L"))
    data_16_bit, data_8_bit = (
        encode_image(Image.fromarray(x), "PNG") for x in (grey.astype(np.uint16) * 257, grey)
    )
    np.testing.assert_allclose(crop_square(data_16_bit, 12), crop_square(data_8_bit, 12), atol=1)


def test_crop_square_replicates_greyscale_channel():
    grey = np.asarray(Image.fromarray(QUADRANT_COLOURS).convert("L"))
    np.testing.assert_allclose(
        crop_square(encode_image(make_quadrant_image().convert("L")), 12)[:, 2::7, 2::7], [grey] * 3, atol=3
    )


@pytest.mark.parametrize(
    ("source", "expected_name"), [(IMAGENET, "ILSVRC2012_img_train.tar"), (PRODUCTS, f"{NAME}.zip")]
)
def test_missing_data_error_names_file_and_directory(source, expected_name, tmp_path):
    with pytest.raises(PipelineError, match=expected_name) as error:
        source.locate_raw_files(tmp_path)
    assert str(tmp_path / "data") in str(error.value)


@pytest.mark.parametrize(
    ("sides", "origin"),
    [
        ([348, 348, 348], "real"),
        ([348, 40, 348], "real"),  # The official ImageNet has a few tiny photos.
        ([64, 64, 64], "sample"),
        ([348, 348, 348, 348], "sample"),
    ],
)
def test_real_origin_requires_official_count_and_full_size(tmp_path, sides, origin):
    files = [
        photos.RawPhoto("train", "group", "name", encode_image(make_quadrant_image().resize((side, side))))
        for side in sides
    ]
    assert PRODUCTS.write_photos(files, tmp_path, "Photos", official_count=3).origin == origin


@pytest.mark.parametrize(
    ("damaged_count", "missing_count", "origin", "suffix"),
    [
        (0, 0, "real", "8x8"),
        (1, 0, "real", "(9 of its 10 photos)"),
        (0, 1, "real", "(9 of its 10 photos)"),
        (1, 1, "sample", "8x8"),
        (2, 0, "sample", "8x8"),
    ],
)
def test_real_origin_tolerates_one_missing_photo(damaged_count, missing_count, origin, suffix, tmp_path):
    contents = [b""] * damaged_count + [encode_image(make_quadrant_image())] * (
        10 - damaged_count - missing_count
    )
    files = [photos.RawPhoto("train", "group", "name", data) for data in contents]
    metadata = PRODUCTS.write_photos(files, tmp_path, "Photos", official_count=10)
    assert (metadata.origin, len(metadata.damaged)) == (origin, damaged_count)
    assert metadata.description.endswith(suffix)
