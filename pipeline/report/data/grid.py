"""An experiment's results arranged in rows and columns, for its tables and charts."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from pixelshot.pipeline.report.data import published

AXES = ("shots", "budget", "image_size")


@dataclass(frozen=True)
class Grid:
    name: str
    results: pd.DataFrame  # Rows of results.csv, each with the `directory` of its record.

    @cached_property
    def published_table(self) -> published.Table | None:
        return published.find_table(self.name, self.results.supports.iloc[0], self.results.labels.iloc[0])

    @cached_property
    def axis(self) -> str:
        """The setting of the columns: the published table's axis, or else the first that varies."""
        complete_axes = [axis for axis in AXES if self.results[axis].notna().all()]
        if self.published_table and self.published_table.axis in complete_axes:
            return self.published_table.axis
        return next((axis for axis in complete_axes if self.results[axis].nunique() > 1), "shots")

    @cached_property
    def published_cells(self) -> dict[str, dict[int, published.PublishedResult]]:
        return (
            self.published_table.cells
            if self.published_table and self.published_table.axis == self.axis
            else {}
        )

    @cached_property
    def columns(self) -> list[int]:
        return sorted(map(int, self.results[self.axis].unique()))

    @cached_property
    def rows(self) -> dict[str, pd.DataFrame]:
        """Results keyed by row title: one row per model alias and value of any other axis that varies."""
        other_axes = [
            axis for axis in AXES if axis != self.axis and self.results[axis].nunique(dropna=False) > 1
        ]
        titles = [
            ", ".join(
                [
                    published.get_title(row.model, row.entrant),
                    *(format_axis_label(axis, row[axis]) for axis in other_axes if pd.notna(row[axis])),
                ]
            )
            for _, row in self.results.iterrows()
        ]
        return {
            title: row for (title,), row in self.results.assign(title=titles).groupby(["title"], sort=False)
        }

    def get_cell(self, row: pd.DataFrame, value: int) -> pd.DataFrame:
        """Return the results in `row` whose axis equals `value`, one per seed."""
        return row[row[self.axis] == value]


def format_axis_label(axis: str, value: int) -> str:
    if axis == "shots":
        return "1 shot" if value == 1 else f"{value} shots"
    return f"{value / 1000:g}k parameters" if axis == "budget" else f"{value}x{value}"
