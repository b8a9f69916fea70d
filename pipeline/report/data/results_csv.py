"""Reads a results.csv, including one that a spreadsheet has saved with another delimiter or locale."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from pixelshot.pipeline.errors import PipelineError

KEY_COLUMNS = ["experiment", "entrant", "image_size", "budget", "shots", "seed"]
FLOAT_COLUMNS = ["test_nll", "tolerance", "support_sensitivity"]
REQUIRED_COLUMNS = [*KEY_COLUMNS, "test_nll"]
DELIMITERS = ",;\t|"


def _reject_digit_grouping(text: str) -> str:
    if re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", text):
        raise ValueError("the separator is ambiguous; write integers without digit grouping")
    return text.replace(",", ".")


Integer = Annotated[int, BeforeValidator(_reject_digit_grouping)]
# Values are below 1,000, so a comma can only be a decimal separator.
Float = Annotated[
    float, BeforeValidator(lambda text: text.replace(",", ".")), Field(ge=0, allow_inf_nan=False)
]


class ResultRow(BaseModel):
    experiment: str
    entrant: str
    image_size: Integer
    budget: Integer | None = None
    shots: Integer
    seed: Integer
    test_nll: Float | None = None
    tolerance: Float | None = None
    support_sensitivity: Float | None = None


def read_results(path: Path) -> pd.DataFrame:
    """Return one row per value of KEY_COLUMNS, with FLOAT_COLUMNS. Empty or absent values are NaN."""
    rows: dict[tuple[object, ...], ResultRow] = {}
    for line_number, cells in _read_cells(path):
        try:
            row = ResultRow.model_validate(cells)
        except ValidationError as error:
            column, message = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
            value = cells.get(str(column), "")
            raise PipelineError(f"{path}, line {line_number}: {column} is {value!r}: {message}") from error
        if rows.setdefault(tuple(getattr(row, column) for column in KEY_COLUMNS), row) != row:
            raise PipelineError(f"{path}, line {line_number}: an earlier row has other values for this trial")
    if not rows:
        raise PipelineError(f"{path} has no rows")
    table = pd.DataFrame(row.model_dump() for row in rows.values())
    return table.astype({"budget": "Int64"} | dict.fromkeys(FLOAT_COLUMNS, "float64"))


def _read_cells(path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each data row's line number and its non-empty cells, keyed by column name."""
    content = path.read_bytes()
    lines = content.decode(json.detect_encoding(content), errors="replace").splitlines()
    for header_index, line in enumerate(lines):  # noqa: B007 (used after the loop)
        delimiter = max(DELIMITERS, key=line.count)
        header = ["_".join(re.findall(r"\w+", name)).lower() for name in line.split(delimiter)]
        if {"experiment", "test_nll"} <= set(header):
            break
    else:
        raise PipelineError(f"{path} has no header with the columns {', '.join(REQUIRED_COLUMNS)}")
    for column in ResultRow.model_fields:
        if header.count(column) > 1 or (column in REQUIRED_COLUMNS and column not in header):
            raise PipelineError(f"{path} must have one column named {column}, and has {header.count(column)}")

    reader = csv.reader(lines[header_index + 1 :], delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        line_number, values = header_index + 1 + reader.line_num, [cell.strip() for cell in cells]
        if any(values[len(header) :]):
            raise PipelineError(f"{path}, line {line_number}: {len(values)} cells for {len(header)} columns")
        if any(values):
            yield line_number, {name: value for name, value in zip(header, values, strict=False) if value}
