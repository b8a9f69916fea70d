"""Likelihood-based classification and outlier detection on Omniglot's test characters.

python benchmarks/recognition.py ZIP_DIRECTORY [MODEL]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score

from pixelshot.models import DensityModel, load
from pixelshot.pipeline.datasets.sources.omniglot import Omniglot
from pixelshot.pipeline.training.evaluation import compute_ci95

WAYS, RUNS, SHOTS, DRAWERS = 20, 10, 4, 20


def classify_one_shot(
    model: DensityModel, alphabet: torch.Tensor, rng: np.random.Generator
) -> Iterator[tuple[int, bool]]:
    """Follow Lake et al. (2015): the support and query images come from two different drawers."""
    for _ in range(RUNS):
        characters = rng.choice(len(alphabet), WAYS, replace=False)
        supports, drawings = (
            alphabet[characters, drawer] for drawer in rng.choice(DRAWERS, 2, replace=False)
        )
        scores = torch.stack([model.log_prob(drawings, support[None]) for support in supports], dim=1)
        yield from zip(characters, (scores.argmax(1) == torch.arange(WAYS)).tolist(), strict=True)


def score_outliers(
    model: DensityModel, alphabet: torch.Tensor, rng: np.random.Generator
) -> Iterator[list[float]]:
    """Yield, per image, whether it is of another character, and its NLL with and without a support set."""
    for character, drawings in enumerate(alphabet):
        support_indices, query_indices = np.split(rng.permutation(DRAWERS), [SHOTS])
        other_characters = (character + rng.integers(1, len(alphabet), len(query_indices))) % len(alphabet)
        images = torch.cat([drawings[query_indices], alphabet[other_characters, query_indices]])
        is_outlier = torch.arange(len(images)) >= len(query_indices)
        nlls = -model.log_prob(images, drawings[support_indices]), -model.log_prob(images)
        yield from torch.stack([is_outlier, *nlls], dim=1).tolist()


@torch.no_grad()
def main(raw_directory: str, name: str = "omniglot") -> None:
    model, rng = load(name), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temp_directory:
        source = Omniglot(source="omniglot", path=raw_directory)
        test = source.prepare_dataset(Path.cwd(), Path(temp_directory, "sets")).test
        characters = torch.tensor(test.images).unflatten(0, (-1, DRAWERS))
    names = np.array([name.partition("/")[0] for name in test.names])
    alphabets = {name: characters[names == name] for name in np.unique(names)}

    results = pd.DataFrame(
        (f"{name}/{character}", float(is_correct))
        for name, alphabet in alphabets.items()
        for character, is_correct in classify_one_shot(model, alphabet, rng)
    )
    accuracy = f"{results[1].mean():.1%} ± {compute_ci95(results[1], results[0]):.1%}"
    print(f"{WAYS}-way one-shot accuracy within an alphabet, {len(results):,} drawings: {accuracy}")

    is_outlier, nll, unconditional_nll = np.array(
        [row for alphabet in alphabets.values() for row in score_outliers(model, alphabet, rng)]
    ).T
    print(f"AUROC for another character, from {SHOTS} supports, {len(nll):,} drawings:")
    print(f"  by NLL: {roc_auc_score(is_outlier, nll):.3f}")
    print(f"  by NLL minus the unconditional NLL: {roc_auc_score(is_outlier, nll - unconditional_nll):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
