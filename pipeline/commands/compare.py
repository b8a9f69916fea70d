"""`pixelshot compare`: check one results.csv against another."""

from pathlib import Path

import pandas as pd

from pixelshot.pipeline.report.data.results_csv import KEY_COLUMNS, read_results

# Measured / expected `support_sensitivity`. Low, because it varies severalfold between short runs of a model.
MIN_SENSITIVITY_RATIO = 0.01
NEGLIGIBLE_SENSITIVITY = 1e-6  # In nats per dimension: float32 rounding can reach this.


def compare_results(expected_path: Path, measured_path: Path, tolerance: float) -> pd.DataFrame:
    """Return the rows of `expected_path`, joined with those of `measured_path`.

    A row passes if its test NLL is within the relative `tolerance` and the model uses its support set.
    A `tolerance` column in `expected_path` overrides the argument for that row.
    """
    expected_rows = read_results(expected_path).rename(columns={"test_nll": "expected"})
    measured_rows = (
        read_results(measured_path).drop(columns="tolerance").rename(columns={"test_nll": "measured"})
    )
    rows = expected_rows.fillna({"tolerance": tolerance}).merge(
        measured_rows, on=KEY_COLUMNS, how="left", suffixes=("_expected", "_measured")
    )
    rows["change"] = rows.measured / rows.expected - 1
    rows["is_within_tolerance"] = rows.change.abs() <= rows.tolerance
    rows["ignores_supports"] = rows.measured.notna() & (_is_insensitive(rows) | _is_constant_over_shots(rows))
    return rows.assign(passed=rows.is_within_tolerance & ~rows.ignores_supports)


def _is_insensitive(rows: pd.DataFrame) -> pd.Series:
    """Flag rows whose measured `support_sensitivity` is missing or far below the expected value."""
    expected, measured = rows.support_sensitivity_expected, rows.support_sensitivity_measured.fillna(0)
    return (expected > NEGLIGIBLE_SENSITIVITY) & (measured < MIN_SENSITIVITY_RATIO * expected)


def _is_constant_over_shots(rows: pd.DataFrame) -> pd.Series:
    """Flag rows whose measured NLL, unlike the expected NLL, is identical at every shot count.

    This check does not require `support_sensitivity`.
    """
    other_columns = [column for column in KEY_COLUMNS if column != "shots"]
    groups = rows.assign(expected=rows.expected.where(rows.measured.notna())).groupby(
        other_columns, dropna=False
    )
    return (groups.measured.transform("nunique") == 1) & (groups.expected.transform("nunique") > 1)
