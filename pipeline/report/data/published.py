"""The results reported in the papers. NLLs are in nats per dimension."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pixelshot.pipeline.datasets.episodes import Task


class PublishedResult(NamedTuple):
    test: float
    train: float | None = None
    architecture: dict[str, Any] = {}  # Overrides the table's architecture for this cell.


class Excerpt(NamedTuple):
    """A secondary table of the paper: a subset of the models at one axis value."""

    title: str
    models: list[str]
    value: int


@dataclass(frozen=True)
class Table:
    title: str
    source: str
    axis: str  # The column of results.csv that varies across the table's columns.
    cells: dict[str, dict[int, PublishedResult]]  # Keyed by model name, then by axis value.
    margin: float  # NLLs that differ by at most this are considered equivalent.
    digits: int = 3
    task: Task = field(default_factory=Task)
    architecture: dict[str, Any] = field(default_factory=dict)  # Overrides the model's defaults.
    excerpt: Excerpt | None = None


REED, ESPINOSA = "Reed et al.", "Espinosa Zarlenga et al."

MODEL_TITLES = {
    "vma": "Variational Memory Addressing",
    "convdraw": "ConvDRAW",
    "gated": "Gated PixelCNN",
    "dense": "DensePixelCNN",
    "conditional": "Conditional PixelCNN",
    "attention": "Attention PixelCNN",
    "meta": "Meta PixelCNN",
    "attention-meta": "Attention Meta PixelCNN",
    "multiscale": "Multiscale PixelCNN",
    "attention-multiscale": "Attention Multiscale PixelCNN",
    "context": "Context PixelCNN",
}


def _index_by_shots(*results: tuple[float, float | None]) -> dict[int, PublishedResult]:
    return {2**i: PublishedResult(*pair) for i, pair in enumerate(results)}


def _index_by_budget(*results: tuple[float, float, int]) -> dict[int, PublishedResult]:
    return {
        budget: PublishedResult(test, train, {"layers": layers})
        for budget, (test, train, layers) in zip((110_000, 300_000, 500_000), results, strict=True)
    }


TABLES = {
    "omniglot": Table(
        title="Few-shot Omniglot",
        source="Published figures are from tables 1 and 2 of Reed et al. (2018). That paper does not say how "
        "it shrank or split the data, so comparisons are indicative. It quotes Variational Memory Addressing "
        "from elsewhere, probably on differently prepared data.",
        axis="shots",
        cells={
            "vma": _index_by_shots((0.128, None), (0.123, None), (0.117, None)),
            "convdraw": _index_by_shots((0.079, 0.063), (0.076, 0.060), (0.076, 0.060), (0.076, 0.057)),
            "conditional": _index_by_shots((0.077, 0.070), (0.077, 0.068), (0.077, 0.067), (0.076, 0.065)),
            "attention": _index_by_shots((0.071, 0.066), (0.068, 0.064), (0.066, 0.062), (0.064, 0.060)),
            "meta": {4: PublishedResult(0.068, 0.065)},
            "attention-meta": {4: PublishedResult(0.069, 0.065)},
        },
        margin=0.002,
        excerpt=Excerpt("Table 2", ["conditional", "attention", "meta", "attention-meta"], 4),
    ),
    "mnist": Table(
        title="Class-conditional MNIST",
        source="Published figures are from table 1 of Espinosa Zarlenga et al., and each is ± 0.0008. That "
        "table is doubtful: two of its rows have the same losses, and two the same architecture.",
        axis="budget",
        cells={
            "gated": _index_by_budget((0.1073, 0.1111, 10), (0.0992, 0.0995, 28), (0.0992, 0.0995, 18)),
            "dense": _index_by_budget((0.1042, 0.1104, 9), (0.1004, 0.0995, 15), (0.1005, 0.0992, 15)),
        },
        margin=0.0016,  # Within this margin, the paper's intervals overlap.
        digits=4,
        task=Task(labels=True),
    ),
    "flip": Table(
        title="ImageNet flipping",
        source="Published figures are from section 4.1 of Reed et al. (2018), which gives none at 24x24 or "
        "for Meta PixelCNN, and says only that Conditional and Meta fail to flip.",
        axis="image_size",
        cells={
            "conditional": {48: PublishedResult(2.65, 2.64)},
            "attention": {48: PublishedResult(0.90, 0.89)},
            "meta": {},
        },
        margin=0.02,
        digits=2,
        task=Task(supports="mirror"),
        architecture={
            "layers": 16,
            "planes": 128,
            "head_planes": 256,
            "encoder_planes": 64,
            "embedding": 128,
        },
    ),
    "products": Table(
        title="Stanford Online Products",
        source="Published figures are from section 4.3 of Reed et al. (2018).",
        axis="image_size",
        cells={
            "multiscale": {32: PublishedResult(2.15)},
            "attention-multiscale": {32: PublishedResult(2.14)},
        },
        margin=0.02,
        digits=2,
    ),
    "grocery": Table(
        title="Grocery Store",
        source="This is the experiment on Products, with photos that may be shown. Neither paper ran it.",
        axis="image_size",
        cells={"multiscale": {}, "attention-multiscale": {}},
        margin=0.02,
        digits=2,
    ),
}


def get_title(model: str, alias: str | None = None) -> str:
    if alias and model not in MODEL_TITLES:  # A custom model's title is its alias.
        return alias
    name = MODEL_TITLES.get(model, model)
    return name if alias in (None, model) else f"{name} ({alias})"


def find_table(experiment: str, supports: str, labels: bool) -> Table | None:
    """Return the published table that matches both the experiment's name and its task, or None."""
    table = TABLES.get(experiment)
    return table if table and (table.task.supports, table.task.labels) == (supports, labels) else None
