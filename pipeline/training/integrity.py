"""Validators for the files of a trial record. Each raises one of READ_ERRORS if its file is damaged.

CSV files are validated against record.json's values: the archive filters them, and git may convert newlines.
"""

import hashlib
import io
import math
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from safetensors import SafetensorError, safe_open

READ_ERRORS = (EOFError, KeyError, OSError, SafetensorError, SyntaxError, ValueError)
ROUNDING_ERROR = 5e-6  # The maximum relative error of a value written as %.6g.


def compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def validate_scores(path: Path, expected_means: dict[tuple[str, int], float]) -> None:
    """Compare mean NLLs with `expected_means`, keyed by (split, shots). Only the test split is required."""
    rows = _read_csv(path)[["split", "shots", "target", "group", "nll"]].astype({"nll": float})
    is_invalid = rows.isna().any(axis=1) | rows.duplicated(["split", "shots", "target"])
    if is_invalid.any():
        raise ValueError(f"data row {is_invalid.argmax() + 1} is incomplete or duplicated")
    for (split, shots), expected_mean in expected_means.items():
        nlls = rows.nll[(rows.split == split) & (rows.shots == shots)]
        if nlls.empty and split != "test":
            continue
        # Rounding errors of distinct values are independent, so this is at least 7 standard deviations.
        counts = nlls.value_counts()
        tolerance = 4 * ROUNDING_ERROR * np.linalg.norm(counts.index * counts)
        if nlls.empty or not abs((nlls - expected_mean).sum()) <= tolerance:
            raise ValueError(
                f"its {len(nlls)} {split} rows with shots={shots} have mean NLL {nlls.mean():.8g}, "
                f"but record.json has {expected_mean:.8g}"
            )


def validate_curve(path: Path, train_seconds: float) -> None:
    points = _read_csv(path)[["step", "loss", "seconds", "val_nll"]].astype(float)
    if points.empty or points.drop(columns="val_nll").isna().any(axis=None):
        raise ValueError("a row is missing or incomplete")
    last_point = points.iloc[-1]
    is_final = math.isclose(last_point.seconds, train_seconds, rel_tol=2 * ROUNDING_ERROR)
    if not is_final or math.isnan(last_point.val_nll):
        raise ValueError(f"it ends at step {last_point.step:.0f}, before the final validation")


def validate_weights(path: Path, expected_checksum: str | None) -> None:
    with safe_open(path, framework="numpy"):  # This compares the file size with the header's offsets.
        if expected_checksum and compute_checksum(path) != expected_checksum:
            raise ValueError("the file's SHA-256 differs from weights_sha256 in record.json")


def validate_array(path: Path) -> None:
    np.load(path, mmap_mode="r")


def validate_image(path: Path) -> None:
    with Image.open(path) as image:
        image.verify()


def _read_csv(path: Path) -> pd.DataFrame:
    if not (content := path.read_bytes()).endswith(b"\n"):
        raise ValueError("the last line is truncated")
    return pd.read_csv(io.BytesIO(content))
