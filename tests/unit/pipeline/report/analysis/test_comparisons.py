"""Differences between models, and their confidence intervals."""

import pytest

from pixelshot.pipeline.report.analysis.comparisons import Difference, compute_paired_difference


def test_paired_difference_uses_welch_interval_over_seeds(build_grid):
    grid = build_grid("mnist", {("gated", 110_000): [0.1, 0.2, 0.3], ("dense", 110_000): [0.3, 0.4, 0.5]})
    gated, dense = grid.rows.values()
    assert compute_paired_difference(dense, gated) == pytest.approx(
        (0.2, 2.776 * 0.1 * (2 / 3) ** 0.5), rel=1e-3
    )


@pytest.mark.parametrize(
    ("mean", "ci95", "verdict"),
    [(-2, 1, "better"), (2, 1, "worse"), (-1, 2, "inconclusive"), (-1, float("nan"), "inconclusive")],
)
def test_difference_verdict_depends_on_interval(mean, ci95, verdict):
    assert Difference(mean, ci95).verdict == verdict
