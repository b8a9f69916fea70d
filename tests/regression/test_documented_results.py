"""Each NLL in the result tables of the README and docs, against its own rows of a committed results.csv.

A table is identified by its first header cell, and compared as {row label: {column: [NLL, ...]}}.
"""

import re
from functools import cache
from itertools import takewhile

import pandas as pd
from repository import ROOT

SHOT_COLUMNS = {"1 shot": 1, "2": 2, "4": 4, "8": 8}
BUDGET_COLUMNS = {"110k parameters": 110_000, "300k": 300_000, "500k": 500_000}


def read_table(document, heading):
    """Return the cells that contain NLLs. Links are reduced to their text, and intervals are dropped."""
    text = (ROOT / document).read_text(encoding="utf-8").replace("**", "")
    text = re.sub(r"\[([^]]*)\]\(.*?\)", r"\1", text)
    lines = takewhile(bool, text[text.index(f"\n| {heading} |") + 1 :].splitlines())
    (_, *columns), _, *rows = ([cell.strip() for cell in line[1:-1].split("|")] for line in lines)
    table = {
        label: {
            column: nlls
            for column, cell in zip(columns, cells, strict=True)
            if (nlls := [float(nll) for nll in re.findall(r"-?\b\d\.\d{2,}", cell.partition("±")[0])])
        }
        for label, *cells in rows
    }
    assert len(table) == len(rows), f"duplicate row label in the table {heading!r} of {document}"
    return table


@cache
def read_results(profile):
    return pd.read_csv(ROOT / "reports" / profile / "results.csv")


def select_cell(profile, experiment, alias, **settings):
    """Return the NLL columns of one cell, averaged over its seeds. They are NaN if it was not run."""
    rows = read_results(profile)
    for column, value in ({"experiment": experiment, "entrant": alias} | settings).items():
        rows = rows[rows[column] == value]
    assert rows.seed.is_unique, f"{settings} selects several cells of {alias} in {experiment}"
    return rows[["val_nll", "test_nll", "paper_nll"]].mean()


def get_nlls(*cell_key, columns=("test_nll",), **settings):
    return select_cell(*cell_key, **settings)[list(columns)].dropna().round(4).tolist()


def build_row(*cell_key, axis, values_by_column):
    """Return {column: [test NLL, published NLL if there is one]} for the cells that were run."""
    return {
        column: nlls
        for column, value in values_by_column.items()
        if (nlls := get_nlls(*cell_key, columns=("test_nll", "paper_nll"), **{axis: value}))
    }


def test_readme_omniglot_table_matches_results():
    sources = {
        "Conditional PixelCNN": ("small", "conditional"),
        "Attention PixelCNN": ("small", "attention"),
        "Meta PixelCNN": ("small", "meta"),
        "Attention Meta PixelCNN": ("small", "attention-meta"),
        "ConvDRAW, upper bound, far smaller than published": ("small", "convdraw"),
        "Variational Memory Addressing, upper bound, reduced size": ("small", "vma"),
        "Context PixelCNN, one set of weights, with augmentation": ("small", "context"),
        "Pretrained Context PixelCNN, deeper and trained for over twice as many steps": (
            "context",
            "context",
        ),
    }
    assert read_table("README.md", "Omniglot") == {
        label: build_row(profile, "omniglot", alias, axis="shots", values_by_column=SHOT_COLUMNS)
        for label, (profile, alias) in sources.items()
    }


def test_readme_mnist_table_matches_results():
    aliases = {"Gated PixelCNN": "gated", "DensePixelCNN": "dense", "Context PixelCNN": "context"}
    assert read_table("README.md", "MNIST, class-conditional, equal training steps") == {
        label: build_row("small", "mnist", alias, axis="budget", values_by_column=BUDGET_COLUMNS)
        for label, alias in aliases.items()
    }


def test_readme_colour_table_matches_results():
    assert read_table("README.md", "Colour") == {
        "Flipping, on a sample of ImageNet at 24x24": {
            "Without attention": get_nlls("small", "flip", "conditional"),
            "With attention": get_nlls("small", "flip", "attention") + get_nlls("small", "flip", "patches"),
            "Context PixelCNN": get_nlls("small", "flip", "context"),
        },
        "Grocery Store, multiscale models at 3 shots": {
            "Without attention": get_nlls("small", "grocery", "multiscale"),
            "With attention": get_nlls("small", "grocery", "attention-multiscale"),
            "Context PixelCNN": get_nlls("small", "grocery", "context"),
        },
    }


def test_context_results_table_matches_results():
    def get_series(experiment, axis, values):
        return [
            nll for value in values for nll in get_nlls("context", experiment, "context", **{axis: value})
        ]

    table = read_table("docs/context.md", "Experiment")
    assert {label: cells["Context"] for label, cells in table.items()} == {
        "Omniglot at 1, 2, 4, 8 shots ‡": get_series("omniglot", "shots", (1, 2, 4, 8)),
        "Omniglot at 4 shots, `quick` ‡": get_nlls("quick", "omniglot", "context", shots=4),
        "Class-conditional MNIST": get_nlls("context", "mnist", "context"),
        "Flipping at 24x24, 48x48": get_series("flip", "image_size", (24, 48)),
    }


def test_context_ablation_table_matches_results():
    def build_ablation_row(experiment, alias):
        cell, baseline = (select_cell("context", experiment, name, shots=4) for name in (alias, "attention"))
        nlls = {"Validation NLL": cell.val_nll, "Test NLL": cell.test_nll}
        if alias != "attention":
            nlls["Test NLL minus Attention's"] = cell.test_nll - baseline.test_nll
        return {column: [round(nll, 4)] for column, nll in nlls.items()}

    assert read_table("docs/context.md", "Model") == {
        "Attention PixelCNN": build_ablation_row("parts", "attention"),
        "Context": build_ablation_row("parts", "context"),
        "without augmentation": build_ablation_row("parts", "unaugmented"),
        "without the support average": build_ablation_row("parts", "no-average"),
        "without the encoder block": build_ablation_row("parts", "no-encoder"),
        "without rotary embeddings": build_ablation_row("parts", "no-rotary"),
        "without attention": build_ablation_row("parts", "no-attention"),
        "without chained training": build_ablation_row("parts", "unchained"),
        "Attention PixelCNN, standard 30/20 split": build_ablation_row("parts-30-20", "attention"),
        "Context, standard 30/20 split": build_ablation_row("parts-30-20", "context"),
    }
