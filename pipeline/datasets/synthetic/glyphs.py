"""A synthetic substitute for Omniglot: distorted glyphs of a font that is bundled with matplotlib."""

import zipfile
from pathlib import Path
from typing import Annotated, Literal

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from pydantic import Field

from pixelshot.pipeline.datasets.sources.omniglot import CHECKSUMS, ORIGINAL_SIZE, OmniglotLayout
from pixelshot.pipeline.datasets.synthetic.base import SyntheticSource
from pixelshot.pipeline.utils.validation import Distinct, Positive

MAX_CHARACTERS = 17
# Each code point starts a range of at least MAX_CHARACTERS letters that DejaVu Sans covers.
ALPHABETS = {
    "Arabic": 0x0627,
    "Armenian": 0x0531,
    "Armenian_small": 0x0561,
    "Cyrillic": 0x0416,
    "Georgian": 0x10D0,
    "Greek": 0x03B1,
    "Hebrew": 0x05D0,
    "Latin": 0x0041,
    "Latin_small": 0x0061,
    "NKo": 0x07CA,
    "Syllabics": 0x142F,
    "Tifinagh": 0x2D30,
}


class Glyphs(SyntheticSource, OmniglotLayout):
    source: Literal["glyphs"]
    test_alphabets: Distinct[str] = ["Georgian"]
    val_alphabets: Distinct[str] = ["Greek"]
    characters: Annotated[Positive, Field(le=MAX_CHARACTERS)] = 16
    """The number of characters in each of the twelve alphabets."""
    drawings: Annotated[Positive, Field(ge=2)] = 20
    """The number of drawings of each character."""

    def describe_dataset(self) -> str:
        return f"Distorted glyphs of the DejaVu Sans font, {self.describe_split()}"

    def write_raw_files(self, directory: Path) -> list[Path]:
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), 64)
        rng = np.random.default_rng(self.seed)
        paths = [directory / f"{subset}.zip" for subset in CHECKSUMS]
        with zipfile.ZipFile(paths[0], "w") as background, zipfile.ZipFile(paths[1], "w") as evaluation:
            for index, (alphabet, first_code_point) in enumerate(ALPHABETS.items()):
                subset, archive = list(zip(CHECKSUMS, (background, evaluation), strict=True))[index % 2]
                for character in range(self.characters):
                    glyph = _render_glyph(chr(first_code_point + character), font)
                    for drawing in range(self.drawings):
                        name = f"{subset}/{alphabet}/character{character + 1:02}/{drawing + 1:02}.png"
                        with archive.open(name, "w") as file:
                            _distort_glyph(glyph, rng).save(file, "PNG")
        return paths


def _render_glyph(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    image = Image.new("L", (ORIGINAL_SIZE, ORIGINAL_SIZE), "white")
    left, top, right, bottom = font.getbbox(character)
    corner = ((ORIGINAL_SIZE - left - right) / 2, (ORIGINAL_SIZE - top - bottom) / 2)
    ImageDraw.Draw(image).text(corner, character, "black", font)
    return image


def _distort_glyph(glyph: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Displace each corner by Gaussian noise, which translates, rotates, scales and shears `glyph`."""
    corners = ORIGINAL_SIZE * np.array([0, 0, 0, 1, 1, 1, 1, 0]) + rng.normal(0, 7, size=8)
    warped = glyph.transform(
        glyph.size, Image.Transform.QUAD, corners.tolist(), Image.Resampling.BILINEAR, fillcolor="white"
    )
    return warped.convert("1", dither=Image.Dither.NONE)
