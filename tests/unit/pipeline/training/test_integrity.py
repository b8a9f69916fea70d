"""Damage detection, on a committed record that has no checksum."""

import shutil

import pandas as pd
import pytest
from repository import ROOT

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.training.record import (
    CURVE_FILE,
    RECORD_FILE,
    SCORES_FILE,
    WEIGHTS_FILE,
    Record,
    find_corruption,
)

RECORD_DIRECTORY = ROOT / "reports/small/records/omniglot-attention-4shot-seed0"
CORRUPTIONS = {
    "empty": lambda content: b"",
    "last_bytes_removed": lambda content: content[:-3],
    "last_line_removed": lambda content: content[: content.rindex(b"\n", 0, -1) + 1],
    "second_half_removed": lambda content: content[: len(content) // 2],
    "zero_filled": lambda content: bytes(len(content)),
}


@pytest.fixture
def record_directory(tmp_path):
    directory = shutil.copytree(RECORD_DIRECTORY, tmp_path / "record")
    assert Record.exists(directory)
    return directory


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("file_name", [RECORD_FILE, CURVE_FILE, SCORES_FILE, WEIGHTS_FILE])
def test_find_corruption_names_corrupted_file(record_directory, file_name, corruption):
    path = record_directory / file_name
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert find_corruption(record_directory).startswith(f"{path} is damaged")
    assert not Record.exists(record_directory)


@pytest.mark.parametrize(
    "edit_rows",
    [
        lambda rows: rows.drop(index=100),
        lambda rows: pd.concat([rows, rows]),
        lambda rows: rows.assign(nll=rows.nll.where(rows.index != 7, rows.nll + 0.001)),
        lambda rows: rows.drop(columns="group"),
    ],
    ids=["missing_row", "duplicated_rows", "changed_value", "missing_column"],
)
def test_find_corruption_detects_scores_inconsistent_with_record(record_directory, edit_rows):
    edit_rows(pd.read_csv(record_directory / SCORES_FILE)).to_csv(record_directory / SCORES_FILE, index=False)
    assert f"{SCORES_FILE} is damaged" in find_corruption(record_directory)


def test_find_corruption_accepts_crlf_newlines(record_directory):
    for path in (record_directory / name for name in (RECORD_FILE, CURVE_FILE, SCORES_FILE)):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert find_corruption(record_directory) is None


def test_find_corruption_raises_on_newer_format_version(record_directory):
    (record_directory / RECORD_FILE).write_text('{"version": 2}')
    with pytest.raises(PipelineError, match="upgrade PixelShot"):
        find_corruption(record_directory)


def test_committed_records_are_undamaged():
    directories = list(ROOT.glob("reports/*/records/*/"))
    assert RECORD_DIRECTORY in directories
    assert {find_corruption(directory, (RECORD_FILE, CURVE_FILE)) for directory in directories} == {None}
