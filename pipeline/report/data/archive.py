"""The records and manifest stored with a report, from which it can be rebuilt without data or training."""

import json
import sys
from pathlib import Path
from typing import Annotated, Self

import pandas as pd
from pydantic import AfterValidator, BaseModel, ValidationError

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.datasets.storage import DatasetMetadata
from pixelshot.pipeline.errors import DamagedFileError, PipelineError
from pixelshot.pipeline.training.integrity import compute_checksum
from pixelshot.pipeline.training.record import (
    CURVE_FILE,
    RECORD_FILE,
    REQUIRED_FILES,
    SCORES_FILE,
    WEIGHTS_FILE,
    Record,
    find_corruption,
    find_record,
)
from pixelshot.pipeline.utils.files import copy_file, read_versioned, write_atomically

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
ARCHIVED_FILES = (RECORD_FILE, CURVE_FILE, SCORES_FILE)

# Directory components are stripped, so that a manifest cannot refer to a file outside figures/.
FileName = Annotated[str, AfterValidator(lambda path: Path(path).name)]


class DatasetSummary(BaseModel):
    """The dataset metadata that the report displays."""

    description: str
    independent: bool
    damaged: int

    @classmethod
    def from_metadata(cls, metadata: DatasetMetadata) -> Self:
        return cls(
            description=metadata.description, independent=metadata.independent, damaged=len(metadata.damaged)
        )


class FigureInfo(BaseModel):
    kind: str  # samples, attention, animation, training, curves or scaling; or the name of a diagram.
    file: FileName
    caption: str  # Formatted as Markdown.
    size: int | None = None  # The side length of the images shown, in pixels.
    models: list[str] = []
    digests: list[str] = []  # Digests of the records whose weights generated the figure.
    shown_on: list[str] = []  # The value of `report.shown_on` when the figure was generated.


class Manifest(BaseModel):
    """Report inputs that are not stored in any record."""

    version: int = FORMAT_VERSION
    data: dict[str, DatasetSummary] = {}  # Keyed by dataset fingerprint.
    attempts: dict[str, list[str]] = {}  # Trial name -> digests of all records with that name.
    pictures: dict[str, list[FigureInfo]] = {}  # Experiment name -> figures generated from weights.
    charts: list[FileName] = []  # Figures that can be regenerated from the archive.
    searches: list[str] = []  # Markdown paragraphs of the search sections.

    @classmethod
    def read(cls, params: Params) -> Self:
        path = params.paths.reports / MANIFEST_FILE
        try:
            return cls(**read_versioned(path, FORMAT_VERSION)) if path.exists() else cls()
        except (DamagedFileError, ValidationError) as error:
            raise PipelineError(f"{path} is damaged; restore or delete the file. Cause: {error}") from error


def read_archive(params: Params) -> dict[Path, Record]:
    """Return the valid archived records by directory, including those that are no longer in the grid."""
    records = {}
    for directory in sorted(path.parent for path in params.paths.archive.glob(f"*/{RECORD_FILE}")):
        if file_error := find_corruption(directory, (RECORD_FILE, CURVE_FILE)):
            print(f"warning: {file_error}", file=sys.stderr)
        else:
            records[directory] = Record.read(directory)
    return records


def archive_record(params: Params, source_directory: Path, record: Record) -> None:
    """Copy a record into the archive, with the per-episode test scores that paired differences require."""
    directory = params.paths.archive / record.trial.name
    if source_directory != directory:
        previous_record = find_record(directory)
        if previous_record is None or previous_record.digest != record.digest:
            _supersede_record(params, directory)
        if record.trial.name in params.report.weights or (directory / WEIGHTS_FILE).exists():
            copy_file(source_directory / WEIGHTS_FILE, directory / WEIGHTS_FILE)
        copy_file(source_directory / CURVE_FILE, directory / CURVE_FILE)
        with write_atomically(directory / SCORES_FILE) as temp_path:
            pd.read_csv(source_directory / SCORES_FILE).query("split == 'test'").to_csv(
                temp_path, index=False
            )
    # Copy the bytes: serialising `record` would add defaults for settings introduced after the trial ran.
    content = (source_directory / RECORD_FILE).read_bytes()
    if (fields := json.loads(content))["data"] != record.data:
        content = json.dumps(fields | {"data": record.data}, indent=2).encode() + b"\n"
    with write_atomically(directory / RECORD_FILE) as temp_path:
        temp_path.write_bytes(content)


def _supersede_record(params: Params, directory: Path) -> None:
    """Move the record's files from `directory` to superseded/. Other files are not moved."""
    if paths := [directory / name for name in REQUIRED_FILES if (directory / name).exists()]:
        destination = params.paths.superseded_records / f"{directory.name}-{compute_checksum(paths[0])[:8]}"
        destination.mkdir(parents=True, exist_ok=True)
        # record.json moves last, so an interrupted move resumes with the same destination.
        for path in reversed(paths):
            path.replace(destination / path.name)
