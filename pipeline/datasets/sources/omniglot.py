"""Omniglot (Lake et al. 2015), as 26x26 binary images split by alphabet."""

import io
from pathlib import Path
from typing import Literal, Self

import numpy as np
from PIL import Image
from pydantic import model_validator
from tqdm import tqdm

from pixelshot.pipeline.datasets.sources.archives import read_files
from pixelshot.pipeline.datasets.sources.base import ExternalSource, Source
from pixelshot.pipeline.datasets.storage import SPLITS, DatasetMetadata, ImageSets, write_splits
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.validation import Distinct

CHECKSUMS = {
    "images_background": "68d2efa1b9178cc56df9314c21c6e718",
    "images_evaluation": "6b91aef0f799c5bb55b94e3f2daec811",
}
ORIGINAL_SIZE, POOL = 105, 4
SIZE = ORIGINAL_SIZE // POOL
OFFICIAL_COUNTS = (32_460, 3_022_679)  # The image count, and the ink pixel count after pooling.


class OmniglotLayout(Source):
    """Drawings in Omniglot's layout: alphabet/character/drawing.png."""

    test_alphabets: Distinct[str] = ["Sylheti", "Syriac_(Serto)", "Tengwar", "Tibetan", "ULOG"]
    """The alphabets of the test set, which is evaluated once at the end of each trial."""
    val_alphabets: Distinct[str] = ["Mongolian", "Oriya"]
    """The alphabets of the validation set, which selects hyperparameters and checkpoints."""

    @model_validator(mode="after")
    def _validate_disjoint_splits(self) -> Self:
        if overlap := set(self.test_alphabets) & set(self.val_alphabets):
            raise ValueError(
                f"{', '.join(sorted(overlap))} cannot be in both test_alphabets and val_alphabets"
            )
        return self

    def convert_raw_files(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        drawings = read_drawings(raw_paths)
        split_by_alphabet = dict.fromkeys(self.val_alphabets, "val") | dict.fromkeys(
            self.test_alphabets, "test"
        )
        if missing := split_by_alphabet.keys() - {alphabet for alphabet, _, _ in drawings}:
            raise PipelineError(
                f"{' and '.join(map(str, raw_paths))} contain no alphabet named "
                f"{', '.join(sorted(missing))}; check the files, and `test_alphabets` and `val_alphabets`"
            )
        keys = {
            split: sorted(key for key in drawings if split_by_alphabet.get(key[0], "train") == split)
            for split in SPLITS
        }
        images = (
            (split, f"{key[0]}/{key[1]}", pool_drawings(drawings[key]))
            for split in SPLITS
            for key in keys[split]
        )
        write_splits(directory, (1, SIZE, SIZE), images)
        for split in SPLITS:  # Augmentation is applied before pooling.
            np.save(directory / split / "originals.npy", np.array([drawings[key] for key in keys[split]]))
        ink_count = sum(int(ImageSets.open(directory / split).images.sum()) for split in SPLITS)
        return DatasetMetadata(
            origin="real" if (len(drawings), ink_count) == OFFICIAL_COUNTS else "sample",
            description=f"Omniglot (Lake, Salakhutdinov and Tenenbaum), {self.describe_split()}",
            levels=2,
            preprocessing={"kind": "ink", "size": ORIGINAL_SIZE, "pool": POOL},
        )

    def describe_split(self) -> str:
        return f"tested on {', '.join(self.test_alphabets)} and validated on {', '.join(self.val_alphabets)}"


class Omniglot(OmniglotLayout, ExternalSource):
    source: Literal["omniglot"]
    url: str = "https://github.com/brendenlake/omniglot/raw/master/python"
    """The base URL from which missing zip files are downloaded."""

    def locate_raw_files(self, root: Path) -> list[Path]:
        # The authors' repository stores the files under python/.
        return [
            self.find_raw_path(
                root, ("omniglot",), f"{subset}.zip", subset, f"python/{subset}.zip", f"python/{subset}"
            )
            or self.download_raw_file(root, f"{self.url}/{subset}.zip", md5, "omniglot")
            for subset, md5 in CHECKSUMS.items()
        ]


def read_drawings(raw_paths: list[Path]) -> dict[tuple[str, str, str], np.ndarray]:
    """Map (alphabet, character, file stem) to each drawing's ink as packed bits: uint8 [105,14]."""
    drawings: dict[tuple[str, str, str], np.ndarray] = {}
    for path in raw_paths:
        previous_count = len(drawings)
        for name, data in tqdm(read_files(path, (".png",)), desc=path.name, unit=" drawings", disable=None):
            if len(name.parts) < 3:
                raise PipelineError(f"{path / name} does not match the layout alphabet/character/drawing.png")
            try:
                grey = np.asarray(Image.open(io.BytesIO(data)).convert("L"))
            except (OSError, SyntaxError) as error:
                raise PipelineError(f"{path / name} is damaged; download {path.name} again") from error
            if grey.shape != (ORIGINAL_SIZE, ORIGINAL_SIZE):
                raise PipelineError(
                    f"{path / name} is {grey.shape[1]}x{grey.shape[0]} pixels, "
                    f"but original drawings are {ORIGINAL_SIZE}x{ORIGINAL_SIZE}"
                )
            drawings[name.parts[-3], name.parts[-2], name.stem] = np.packbits(grey < 128, axis=-1)
        if len(drawings) == previous_count:
            raise PipelineError(f"{path} is empty or duplicates another subset; download it again")
    return drawings


def pool_drawings(packed: np.ndarray) -> np.ndarray:
    """Unpack `packed` [105,14], drop the last row and column, and max-pool 4x4 blocks: uint8 [26,26]."""
    ink = np.unpackbits(packed[: SIZE * POOL], axis=-1, count=SIZE * POOL)
    return ink.reshape(SIZE, POOL, SIZE, POOL).max(1).max(2)
