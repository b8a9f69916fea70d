"""Verdicts on a measured result against the published result."""

import pandas as pd
import pytest

from pixelshot.pipeline.report.analysis.verdicts import get_verdict
from pixelshot.pipeline.report.data.published import TABLES


@pytest.mark.parametrize(
    ("nll", "overrides", "expected"),
    [
        (0.0664, {}, "reached"),
        (0.0666, {}, "close"),
        (0.0681, {}, "missed"),
        (0.06, {"data": "sample", "augmented": True}, "not comparable: sample data, augmentation"),
        (0.06, {"pixelwise": True}, "not comparable: pixelwise attention"),
        (0.06, {"paper_size": False}, "not comparable: another size of model"),
    ],
)
def test_verdict_depends_on_nll_and_setup(paper_setup, nll, overrides, expected):
    rows, table = pd.DataFrame([paper_setup | overrides | {"test_nll": nll}]), TABLES["omniglot"]
    assert get_verdict(rows, table.cells["attention"][4], table) == expected
