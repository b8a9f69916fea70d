"""Verdicts on whether a measured result reproduces the published result."""

import pandas as pd

from pixelshot.pipeline.report.data.published import PublishedResult, Table


def list_setup_differences(rows: pd.DataFrame) -> list[str]:
    """Return the differences from the paper's setup that make `rows` incomparable with its results."""
    return [
        *(f"{origin} data" for origin in rows.data.unique() if origin != "real"),
        *["another size of model"] * bool(rows.paper_size.eq(False).any()),
        *["pixelwise attention"] * bool(rows.pixelwise.any()),
        *["augmentation"] * bool(rows.augmented.any()),
    ]


def get_verdict(rows: pd.DataFrame, published_result: PublishedResult, table: Table) -> str:
    if reasons := list_setup_differences(rows):
        return f"not comparable: {', '.join(reasons)}"
    test_nll = rows.test_nll.mean()
    if round(test_nll, table.digits) <= published_result.test:
        return "reached"
    return "close" if test_nll <= published_result.test + table.margin else "missed"


def describe_verdicts(table: Table) -> str:
    return (
        f"A cell is *reached* if it is at or below the published one, to that one's {table.digits} decimals; "
        f"*close* if it is at most {table.margin:g} above; and otherwise *missed*."
    )
