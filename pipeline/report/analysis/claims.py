"""The claims of the two papers, evaluated against measured results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import pandas as pd

from pixelshot.pipeline.report.analysis.comparisons import (
    Difference,
    compute_early_difference,
    compute_mean_ci95,
    compute_paired_difference,
    compute_training_difference,
)
from pixelshot.pipeline.report.analysis.verdicts import list_setup_differences
from pixelshot.pipeline.report.data.grid import Grid, format_axis_label
from pixelshot.pipeline.report.data.published import ESPINOSA, REED, TABLES, get_title

VERDICTS = {True: "holds", False: "does not hold", None: "inconclusive"}
NOT_TESTABLE, NOT_RUN = "not testable at this scale", "not run"
SHOT_COUNTS, BUDGETS = (1, 2, 4, 8), (110_000, 300_000, 500_000)
MIN_FLIP_GAP = 1.0  # Nats per dimension. A gap this large requires copying from the support image.

# A model name and a value of the table's axis. None selects the largest value that was run.
Cell = tuple[str, int | None]


class CellPair(NamedTuple):
    """The operands of a difference: `first` minus `second`, or minus `reference_nll` if that is None."""

    name: str
    first: Cell
    second: Cell | None
    reference_nll: float = 0.0


@dataclass(frozen=True)
class Claim:
    paper: str
    experiment: str
    text: str
    pairs: list[CellPair]
    upper_limit: float = 0.0  # Every difference's 95% interval must be below this.
    lower_limit: float | None = None  # If set, every interval must also be above this.
    compute_difference: Callable[[pd.DataFrame, pd.DataFrame], Difference] = compute_paired_difference
    difference_label: str = ""  # Describes the differences. Defaults to the titles of the two models.

    @property
    def models(self) -> set[str]:
        return {cell[0] for pair in self.pairs for cell in (pair.first, pair.second) if cell}

    def evaluate(self, grid: Grid | None) -> tuple[str, str]:
        """Return the verdict and the evidence text."""
        cells = {
            cell: _select_cell_rows(grid, cell)
            for pair in self.pairs
            for cell in (pair.first, pair.second)
            if cell
        }
        if any(rows.empty for rows in cells.values()):
            return NOT_RUN, ""
        differences = {pair.name: self._compute_pair_difference(pair, cells) for pair in self.pairs}
        verdict = VERDICTS[_combine_outcomes(map(self._is_supported, differences.values()))]
        evidence = "; ".join(f"{difference} {name}".strip() for name, difference in differences.items())
        difference_label = self.difference_label or " less ".join(
            get_title(model) for model, _ in list(cells)[:2]
        )
        evidence = f"{difference_label}: {evidence}." + " One seed." * any(
            len(rows) == 1 for rows in cells.values()
        )
        if reasons := list_setup_differences(pd.concat(cells.values())):
            outcome = "is inconclusive" if verdict == VERDICTS[None] else verdict
            return NOT_TESTABLE, f"With {' and '.join(reasons)}, it {outcome}. {evidence}"
        return verdict, evidence

    def _compute_pair_difference(self, pair: CellPair, cells: dict[Cell, pd.DataFrame]) -> Difference:
        first = cells[pair.first]
        if pair.second:
            return self.compute_difference(first, cells[pair.second])
        return Difference(first.test_nll.mean() - pair.reference_nll, compute_mean_ci95(first))

    def _is_supported(self, difference: Difference) -> bool | None:
        is_too_low = False if self.lower_limit is None else difference.is_below(self.lower_limit)
        return _combine_outcomes(
            [difference.is_below(self.upper_limit), None if is_too_low is None else not is_too_low]
        )


@dataclass(frozen=True)
class QualitativeClaim:
    """A claim that NLLs cannot test. Its verdict and evidence are fixed."""

    paper: str
    experiment: str
    text: str
    models: set[str]
    verdict: str = VERDICTS[None]
    evidence: str = "It is about looks, so see the figures."

    def evaluate(self, grid: Grid | None) -> tuple[str, str]:
        """Return the verdict and the evidence text."""
        has_results = grid is not None and self.models <= set(grid.results.model)
        return (self.verdict, self.evidence) if has_results else (NOT_RUN, "")


def _select_cell_rows(grid: Grid | None, cell: Cell) -> pd.DataFrame:
    """Return the cell's rows, one per seed, for the model's first alias."""
    model, value = cell
    if grid and grid.published_cells:
        for row in grid.rows.values():
            if row.model.iloc[0] == model:
                return grid.get_cell(row, value or max(grid.columns))
    return pd.DataFrame()


def _combine_outcomes(outcomes: Iterable[bool | None]) -> bool | None:
    """Return the three-valued conjunction of `outcomes`, where None means inconclusive."""
    distinct_outcomes = set(outcomes)
    return False if False in distinct_outcomes else None if None in distinct_outcomes else True


def _build_pairs(axis: str, values: Iterable[int], first: str, second: str) -> list[CellPair]:
    return [
        CellPair(f"at {format_axis_label(axis, value)}", (first, value), (second, value)) for value in values
    ]


def _build_largest_pair(first: str, second: str) -> list[CellPair]:
    return [CellPair("", (first, None), (second, None))]


def _build_vma_claim(subject: str, models: list[str]) -> Claim:
    reference_nll = TABLES["omniglot"].cells["vma"][4].test
    return Claim(
        REED,
        "omniglot",
        f"{subject} beats the best earlier figure, that of Variational Memory Addressing",
        [CellPair(f"for {get_title(model)}", (model, 4), None, reference_nll) for model in models],
        difference_label="At 4 shots, less that figure, whose data was probably prepared differently",
    )


CLAIMS: list[Claim | QualitativeClaim] = [
    Claim(
        REED,
        "omniglot",
        "Attention beats Conditional at every number of shots",
        _build_pairs("shots", SHOT_COUNTS, "attention", "conditional"),
    ),
    Claim(
        REED,
        "omniglot",
        "Attention gains from each doubling of its supports",
        [
            CellPair(
                f"from {fewer_shots} to {more_shots}", ("attention", more_shots), ("attention", fewer_shots)
            )
            for fewer_shots, more_shots in pairwise(SHOT_COUNTS)
        ],
        difference_label="Change",
    ),
    Claim(
        REED,
        "omniglot",
        "Attention beats ConvDRAW's bound",
        _build_pairs("shots", SHOT_COUNTS, "attention", "convdraw"),
    ),
    _build_vma_claim("Every PixelCNN", ["conditional", "attention", "meta", "attention-meta"]),
    _build_vma_claim("ConvDRAW", ["convdraw"]),
    Claim(REED, "omniglot", "Meta beats ConvDRAW's bound", _build_pairs("shots", [4], "meta", "convdraw")),
    Claim(REED, "omniglot", "Meta beats Conditional", _build_pairs("shots", [4], "meta", "conditional")),
    Claim(REED, "omniglot", "Attention beats Meta", _build_pairs("shots", [4], "attention", "meta")),
    Claim(
        REED,
        "omniglot",
        "Adding the meta step to Attention does not help",
        _build_pairs("shots", [4], "attention", "attention-meta"),
        upper_limit=0.0005,  # A smaller difference rounds to zero in the paper's table.
    ),
    QualitativeClaim(
        REED,
        "omniglot",
        "Attention looks at the part of a support that it is drawing, and its samples are better",
        {"conditional", "attention"},
    ),
    QualitativeClaim(
        REED, "omniglot", "ConvDRAW's samples look as good as Attention's", {"convdraw", "attention"}
    ),
    QualitativeClaim(
        REED,
        "omniglot",
        "10,000 steps take under an hour on Tesla K80s",
        {"conditional", "attention"},
        NOT_TESTABLE,
        "It needs that hardware. Our own times stand beside each cell.",
    ),
    *(
        Claim(
            REED,
            "flip",
            f"Attention learns to flip, and {name.title()} does not: the gap is over {MIN_FLIP_GAP:g}",
            _build_largest_pair("attention", name),
            upper_limit=-MIN_FLIP_GAP,
        )
        for name in ("conditional", "meta")
    ),
    QualitativeClaim(REED, "flip", "As it flips, attention moves from right to left", {"attention"}),
    Claim(
        REED,
        "products",
        "On Products, attention leaves the likelihood level",
        _build_largest_pair("attention-multiscale", "multiscale"),
        upper_limit=TABLES["products"].margin,
        lower_limit=-TABLES["products"].margin,
    ),
    QualitativeClaim(
        REED,
        "products",
        "With attention, samples match the supports' colours and textures better",
        {"multiscale", "attention-multiscale"},
    ),
    Claim(
        ESPINOSA, "mnist", "Dense beats Gated at 110k", _build_pairs("budget", BUDGETS[:1], "dense", "gated")
    ),
    Claim(
        ESPINOSA,
        "mnist",
        "Dense has the lower training loss at 110k",
        _build_pairs("budget", BUDGETS[:1], "dense", "gated"),
        compute_difference=compute_training_difference,
        difference_label="Dense less Gated, on training images",
    ),
    Claim(
        ESPINOSA,
        "mnist",
        "The two are level at larger budgets",
        _build_pairs("budget", BUDGETS[1:], "dense", "gated"),
        upper_limit=TABLES["mnist"].margin,
        lower_limit=-TABLES["mnist"].margin,
    ),
    Claim(
        ESPINOSA,
        "mnist",
        "Dense matches Gated with fewer parameters, which the paper's own table does not bear out",
        [CellPair("", ("dense", BUDGETS[0]), ("gated", BUDGETS[1]))],
        upper_limit=TABLES["mnist"].margin,
        difference_label="Dense at 110k less Gated at 300k",
    ),
    Claim(
        ESPINOSA,
        "mnist",
        "Dense converges faster, taken to mean that it is ahead early",
        _build_pairs("budget", BUDGETS[:1], "dense", "gated"),
        compute_difference=compute_early_difference,
        difference_label="Dense less Gated, on validation over the first half of training",
    ),
    QualitativeClaim(ESPINOSA, "mnist", "Dense's samples are more convincing at 110k", {"gated", "dense"}),
]
