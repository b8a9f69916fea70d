"""Verdicts on the papers' claims, from synthetic scores with known differences."""

import pytest

from pixelshot.pipeline.report.analysis.claims import CLAIMS


def evaluate_claim(text_fragment, grid):
    (claim,) = (claim for claim in CLAIMS if text_fragment in claim.text)
    return claim.evaluate(grid)


@pytest.mark.parametrize(
    ("eight_shot_nll", "expected"), [(0.069, "holds"), (0.06999, "inconclusive"), (0.071, "does not hold")]
)
def test_claim_requires_every_cell_to_hold(build_grid, eight_shot_nll, expected):
    cells = {("conditional", shots): [0.07] for shots in (1, 2, 4, 8)}
    cells |= {("attention", shots): [0.06] for shots in (1, 2, 4)}
    assert evaluate_claim("Attention beats Conditional", build_grid("omniglot", cells)) == ("not run", "")
    cells["attention", 8] = [eight_shot_nll]
    verdict, evidence = evaluate_claim("Attention beats Conditional", build_grid("omniglot", cells))
    assert verdict == expected
    assert evidence.startswith("Attention PixelCNN less Conditional PixelCNN: -0.0100 ± 0.0003 at 1 shot; ")
    assert evidence.endswith("at 8 shots. One seed.")


@pytest.mark.parametrize(
    ("gap", "expected"),
    [(-0.003, "does not hold"), (-0.001, "holds"), (0.0015, "inconclusive"), (0.003, "does not hold")],
)
def test_equivalence_claim_checks_both_limits(build_grid, gap, expected):
    cells = {("gated", 300_000): [0.1], ("gated", 500_000): [0.1], ("dense", 300_000): [0.1]}
    assert (
        evaluate_claim("two are level", build_grid("mnist", cells | {("dense", 500_000): [0.1 + gap]}))[0]
        == expected
    )


@pytest.mark.parametrize(
    ("dense", "expected_nll_verdict", "expected_convergence_verdict"),
    [
        ([0.099], "holds", "inconclusive"),
        ([0.0989, 0.099, 0.0991], "holds", "holds"),
        ([0.097, 0.099, 0.101], "inconclusive", "inconclusive"),
    ],
)
def test_claim_is_inconclusive_with_high_seed_variance(
    build_grid, dense, expected_nll_verdict, expected_convergence_verdict
):
    grid = build_grid("mnist", {("gated", 110_000): [0.0999, 0.1, 0.1001], ("dense", 110_000): dense})
    assert (evaluate_claim("Dense beats", grid)[0], evaluate_claim("converges", grid)[0]) == (
        expected_nll_verdict,
        expected_convergence_verdict,
    )


@pytest.mark.parametrize(("attention", "expected_outcome"), [(1.5, "holds"), (2.5, "does not hold")])
def test_claim_is_not_testable_on_sample_data(build_grid, attention, expected_outcome):
    grid = build_grid("flip", {("conditional", 24): [3], ("attention", 24): [attention]}, data="sample")
    verdict, evidence = evaluate_claim("Conditional does not", grid)
    assert verdict == "not testable at this scale"
    assert evidence.startswith(f"With sample data, it {expected_outcome}. ")


def test_claim_against_published_nll_uses_measured_interval(build_grid):
    cells = {(model, 4): [0.07] for model in ("conditional", "attention", "meta")}
    grids = (build_grid("omniglot", cells | {("attention-meta", 4): [nll]}) for nll in (0.11, 0.116, 0.12))
    assert [evaluate_claim("Every PixelCNN", grid)[0] for grid in grids] == [
        "holds",
        "inconclusive",
        "does not hold",
    ]
