"""The files that `dvc metrics` and `dvc plots` read."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from pixelshot.pipeline.training.record import CURVE_FILE
from pixelshot.pipeline.utils.files import write_atomically


def write_dvc_outputs(results: pd.DataFrame, output_directory: Path) -> None:
    """Write each cell's NLLs, averaged over seeds, and each trial's validation curve."""
    metrics: dict[str, dict[str, Any]] = {}
    named_results = results.assign(cell=[_format_cell_name(row, results) for row in results.itertuples()])
    for (experiment, cell), rows in named_results.groupby(["experiment", "cell"], sort=False):
        metrics.setdefault(experiment, {})[cell] = rows[["val_nll", "test_nll"]].mean().round(6).to_dict()
    with (
        write_atomically(output_directory / "metrics.json") as metrics_path,
        write_atomically(output_directory / "curves") as curves_directory,
    ):
        metrics_path.write_text(json.dumps(metrics, indent=2) + "\n")
        curves_directory.mkdir()
        for directory in set(results.directory):
            pd.read_csv(directory / CURVE_FILE).dropna().to_csv(
                curves_directory / f"{directory.name}.csv", index=False
            )


def _format_cell_name(row: Any, results: pd.DataFrame) -> str:
    has_mixed_sizes = results[results.experiment == row.experiment].image_size.nunique() > 1
    budget = None if pd.isna(row.budget) else row.budget
    parts = (row.entrant, has_mixed_sizes and f"{row.image_size}px", budget, row.shots and f"{row.shots}shot")
    return "-".join(str(part) for part in parts if part)
