"""Tests for converting image files to model inputs and back."""

import io
import struct
import zlib

import numpy as np
import pytest
from drawings import (
    INK_PREPROCESSING,
    STROKES,
    crop_to_ink,
    draw_shapes,
    draw_strokes,
    make_drawing,
    make_photos,
    simulate_scan,
)
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import ExifTags, Image, ImageOps

from pixelshot.pipeline.datasets.sources.archives import read_files
from pixelshot.pipeline.datasets.sources.omniglot import Omniglot, pool_drawings
from pixelshot.pipeline.datasets.sources.photos import crop_square
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.readers import build_reader

DRAWING_READER = build_reader(INK_PREPROCESSING, (1, 26, 26), 2)
DIGIT_READER = build_reader({"kind": "grey-as-chance"}, (1, 28, 28), 2)
PHOTO_READER = build_reader({"kind": "photo", "size": 12}, (3, 12, 12), 256)
PAGE_COVERAGE = draw_strokes((900, 640), (480, 90), 300, 2)


@pytest.fixture
def save_image(tmp_path):
    def write_image(image, file_format="PNG", **options):
        image.save(tmp_path / "image", file_format, **options)  # No suffix: the format is detected.
        return tmp_path / "image"

    return write_image


def preprocess_as_omniglot(image):
    return pool_drawings(np.packbits(np.asarray(image.convert("L")) < 128, axis=-1))[None]


def make_transparent(grey, colour):
    image = Image.new("RGBA", grey.size, colour)
    image.putalpha(ImageOps.invert(grey))
    return image


def clear_corner(grey):
    image = grey.convert("RGBA")
    image.paste((0, 0, 0, 0), (0, 0, 12, 12))
    return image


def rotate_with_exif(grey, file_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return grey.transpose(Image.Transpose.ROTATE_90), file_format, {"exif": exif}


def convert_to_16_bit(grey, dtype):
    return Image.fromarray((np.asarray(grey, np.uint16) * 200 + 5000).astype(dtype))


ENCODINGS = {
    "1-bit": lambda grey: (grey.convert("1"), "PNG", {}),
    "inverted": lambda grey: (ImageOps.invert(grey), "PNG", {}),
    "palette": lambda grey: (grey.convert("P"), "PNG", {}),
    "transparent-palette": lambda grey: (grey.convert("P"), "PNG", {"transparency": 255}),
    "16-bit": lambda grey: (convert_to_16_bit(grey, "<u2"), "PNG", {}),
    "16-bit-big-endian": lambda grey: (convert_to_16_bit(grey, ">u2"), "TIFF", {}),
    "black-on-transparent": lambda grey: (make_transparent(grey, "black"), "PNG", {}),
    "white-on-transparent": lambda grey: (make_transparent(grey, "white"), "PNG", {}),
    "transparent-corner": lambda grey: (clear_corner(grey), "PNG", {}),
    "red-pen": lambda grey: (ImageOps.colorize(grey, "red", "ivory"), "PNG", {}),
    "bmp": lambda grey: (grey.convert("1"), "BMP", {}),
    "cmyk": lambda grey: (grey.convert("CMYK"), "TIFF", {}),
    "webp": lambda grey: (grey, "WEBP", {"lossless": True}),
    "jpeg": lambda grey: (grey, "JPEG", {"quality": 90}),
    "rotated-jpeg": lambda grey: rotate_with_exif(grey, "JPEG"),
    "rotated-png": lambda grey: rotate_with_exif(grey, "PNG"),
    "rotated-tiff": lambda grey: rotate_with_exif(grey, "TIFF"),
}


@pytest.mark.parametrize("build_encoding", ENCODINGS.values(), ids=ENCODINGS)
def test_drawing_reader_matches_omniglot_preprocessing_for_all_encodings(build_encoding, save_image):
    image, file_format, options = build_encoding(make_drawing().convert("L"))
    assert np.array_equal(
        DRAWING_READER.read(save_image(image, file_format, **options)), preprocess_as_omniglot(make_drawing())
    )


def test_drawing_reader_matches_omniglot_preprocessing_on_real_data(real_data, tmp_path):
    raw_path = Omniglot(source="omniglot", path=real_data).locate_raw_files(tmp_path)[1]
    for _, data in list(read_files(raw_path, (".png",)))[::20]:
        (tmp_path / "drawing.png").write_bytes(data)
        expected = preprocess_as_omniglot(Image.open(io.BytesIO(data)))
        assert np.array_equal(DRAWING_READER.read(tmp_path / "drawing.png"), expected)


@pytest.mark.parametrize(
    "reader",
    [
        DRAWING_READER,
        DIGIT_READER,
        PHOTO_READER,
        build_reader({}, (1, 6, 5), 7),
        build_reader({}, (3, 4, 7), 2),
    ],
    ids=["drawing", "digit", "photo", "grey", "binary-colour"],
)
@given(data=st.data())
def test_write_and_read_round_trip(reader, data, tmp_path_factory):
    pixels = data.draw(arrays(np.uint8, reader.shape, elements=st.integers(0, reader.levels - 1)))
    path = tmp_path_factory.getbasetemp() / "written.png"
    reader.write(pixels, path)
    assert np.array_equal(reader.read(path), pixels)


def add_shadow(image):
    rows, columns = np.indices((image.height, image.width))
    shade = 1 - 0.4 / (1 + np.exp((columns + rows / 2 - 750) / 15))
    return Image.fromarray((np.asarray(image) * shade[..., None]).astype(np.uint8))


def add_specks(coverage):
    speckled = coverage.copy()
    for row, column in [(30, 40), (600, 100), (560, 860), (200, 600)]:
        speckled[row : row + 2, column : column + 2] = 255
    return speckled


def make_ruled_scan(tilt):
    ruled_lines = draw_shapes(
        0 * PAGE_COVERAGE, "line", *[(0, y, 900, y + tilt) for y in range(20, 640, 40)], fill=100, width=3
    )
    return simulate_scan(np.maximum(ruled_lines, draw_strokes((900, 640), (480, 90), 300, 5)), (30, 40, 120))


SCANS = {
    "ruled": lambda: make_ruled_scan(tilt=0),
    "ruled-tilted": lambda: make_ruled_scan(tilt=30),
    "framed": lambda: Image.fromarray(
        255 - draw_shapes(PAGE_COVERAGE, "rectangle", (0, 0, 899, 639), outline=255)
    ),
    "page-edge": lambda: simulate_scan(
        draw_shapes(PAGE_COVERAGE, "line", (0, 634, 900, 628), fill=255, width=2)
    ),
    "punched": lambda: simulate_scan(
        draw_shapes(PAGE_COVERAGE, "ellipse", (30, 150, 66, 186), (30, 450, 66, 486), fill=255)
    ),
    "pencil": lambda: simulate_scan(PAGE_COVERAGE),
    "blue-on-yellow": lambda: simulate_scan(PAGE_COVERAGE, (30, 50, 170), (250, 235, 130)),
    "chalk": lambda: simulate_scan(PAGE_COVERAGE, (230, 230, 230), (30, 60, 45)),
    "shadow": lambda: add_shadow(simulate_scan(PAGE_COVERAGE)),
    "specks": lambda: simulate_scan(add_specks(PAGE_COVERAGE)),
    "dark-surface": lambda: ImageOps.expand(simulate_scan(PAGE_COVERAGE), (60, 10, 30, 50), (70, 45, 30)),
    "marker": lambda: simulate_scan(draw_strokes((300, 400), (40, 150), 200, 22), (220, 30, 30)),
    "cropped": lambda: simulate_scan(crop_to_ink(draw_strokes((400, 400), (50, 50), 300, 9)), (0, 0, 0)),
    "hairline": lambda: Image.fromarray(draw_strokes((2400, 1800), (100, 500), 1200, 1) == 0),
    "black-border": lambda: ImageOps.expand(Image.fromarray(255 - PAGE_COVERAGE), 20),
}


@pytest.mark.parametrize("make_scan", SCANS.values(), ids=SCANS)
def test_scan_is_normalized_to_omniglot_size_position_and_stroke_width(make_scan, save_image):
    ink = DRAWING_READER.read_ink(save_image(make_scan(), "TIFF"))
    points = np.argwhere(ink) + 0.5
    assert np.ptp(points, axis=0).max() + 1 == pytest.approx(68, abs=1.5)
    assert points.mean(0) == pytest.approx((49.7, 51.2), abs=1.5)
    expected = draw_strokes((105, 105), points.min(0)[::-1] + 1.5, 63, 5) > 0
    length = 63 * sum(np.linalg.norm(np.diff(stroke, axis=0), axis=1).sum() for stroke in STROKES)
    assert ink.sum() / length == pytest.approx(5, rel=0.12)
    assert (ink & expected).sum() > 0.7 * expected.sum()


def test_drawing_reader_retains_two_distant_dots(save_image):
    page = np.zeros((2000, 2000), bool)
    page[[100, 1900], [100, 1900]] = True
    assert np.ptp(np.argwhere(DRAWING_READER.read(save_image(Image.fromarray(page)))[0]), axis=0).min() >= 16


def test_partial_drawing_is_not_centred(save_image):
    top = draw_strokes((420, 420), (80, 72), 252, 4).copy()
    top[208:] = 0
    complete = preprocess_as_omniglot(make_drawing())
    partial = DRAWING_READER.read(save_image(simulate_scan(top)), observed_rows=13)
    assert (partial[:, :13] != complete[:, :13]).sum() < 0.25 * complete[:, :13].sum()
    assert not partial[:, 14:].any()
    strip = DRAWING_READER.read(save_image(make_drawing().crop((0, 0, 105, 52))), observed_rows=13)
    assert np.array_equal(strip[:, :13], complete[:, :13])


def test_digit_reader_samples_grey_levels_as_probabilities(save_image):
    grey = np.zeros((28, 28), np.uint8)
    grey[4:24, 6:10], grey[4:24, 18:22] = 255, 160
    pixels = DIGIT_READER.read(save_image(Image.fromarray(grey)))[0]
    assert [pixels[grey == level].mean() for level in (0, 160, 255)] == [0, pytest.approx(0.63, abs=0.15), 1]
    assert np.array_equal(DIGIT_READER.read(save_image(Image.fromarray(255 - grey)))[0], pixels)


def test_scanned_digit_is_normalized_to_mnist_size_and_position(save_image):
    points = np.argwhere(DIGIT_READER.read(save_image(simulate_scan(PAGE_COVERAGE)))[0])
    assert np.ptp(points, axis=0).max() + 1 == pytest.approx(20, abs=1)
    assert points.mean(0) == pytest.approx((14, 14), abs=1)


def test_photo_reader_matches_crop_square_and_composites_on_white(save_image):
    path = save_image(make_photos(1)[0], "JPEG")
    assert np.array_equal(PHOTO_READER.read(path), crop_square(path.read_bytes(), 12))
    assert (PHOTO_READER.read(save_image(Image.new("RGBA", (30, 20)))) == 255).all()


@pytest.mark.parametrize("size", [(160, 200), (105, 105), (26, 26)])
def test_drawing_reader_rejects_photo(size, save_image):
    with pytest.raises(PipelineError, match=r"looks like a photo.*pixelshot train"):
        DRAWING_READER.read(save_image(make_photos(1)[0].resize(size)))


@pytest.mark.parametrize("size", [(1, 1), (300, 2), (200, 300)])
def test_drawing_reader_rejects_blank_page(size, save_image):
    with pytest.raises(PipelineError, match="is blank"):
        DRAWING_READER.read(save_image(simulate_scan(np.zeros(size))))


@given(pixels=arrays(np.uint8, st.tuples(st.integers(1, 30), st.integers(1, 30), st.sampled_from([3, 4]))))
def test_drawing_reader_reads_or_rejects_arbitrary_image(pixels, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "any.png"
    Image.fromarray(pixels).save(path)
    try:
        outcome = DRAWING_READER.read(path).shape
    except PipelineError as error:
        outcome = str(error)
    assert outcome == (1, 26, 26) or outcome.startswith((f"{path} is blank", f"{path} looks like a photo"))


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "BMP", "TIFF", "WEBP"])
@pytest.mark.parametrize("retained_fraction", [0, 0.05, 0.6])
def test_reader_reports_truncated_file(file_format, retained_fraction, save_image):
    path = save_image(make_photos(1)[0], file_format)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(PipelineError, match=r"image (is damaged|cannot be read)"):
        PHOTO_READER.read(path)


@pytest.mark.parametrize("side", [8001, 12_000, 100_000])
def test_reader_rejects_oversized_image_before_decoding(side, save_image):
    path = save_image(make_drawing())
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(PipelineError, match="more than 64,000,000 pixels"):
        DRAWING_READER.read(path)


@pytest.mark.parametrize(
    "preprocessing", [{"kind": "x-ray"}, INK_PREPROCESSING | {"size": 50}, INK_PREPROCESSING | {"pool": "4"}]
)
def test_build_reader_rejects_unsupported_preprocessing(preprocessing):
    with pytest.raises(PipelineError, match="unsupported preprocessing"):
        build_reader(preprocessing, (1, 26, 26), 2)
