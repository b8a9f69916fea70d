"""The prepared dataset format."""

import os
import shutil

import pytest

from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError


@pytest.mark.parametrize("file_name", ["images.npy", "offsets.npy", "originals.npy", "names.json"])
@pytest.mark.parametrize("size_fraction", [0, 0.9])
def test_open_rejects_truncated_file(glyphs, tmp_path, file_name, size_fraction):
    directory = shutil.copytree(glyphs, tmp_path / "copy")
    path = directory / "train" / file_name
    os.truncate(path, int(size_fraction * path.stat().st_size))
    with pytest.raises(PipelineError, match=r"copy is damaged .* run `pixelshot prepare` again"):
        Dataset.open(directory)
