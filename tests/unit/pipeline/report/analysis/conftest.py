"""Synthetic results for the analysis tests."""

import numpy as np
import pandas as pd
import pytest

from pixelshot.pipeline.report.data.grid import Grid
from pixelshot.pipeline.report.data.published import TABLES
from pixelshot.pipeline.training.record import CURVE_FILE, SCORES_FILE

EPISODE_COUNT = 400


@pytest.fixture
def paper_setup():
    """The result columns of a trial that matches the paper's setup."""
    return {"data": "real", "paper_size": True, "pixelwise": False, "augmented": False}


@pytest.fixture
def build_grid(tmp_path, paper_setup):
    """Return a function that builds a Grid from {(model, axis value): NLL per seed}.

    Episodes have large offsets that all models share, so only paired differences are significant.
    """
    rng = np.random.default_rng(0)

    def sample_noise(std):
        return (values := rng.normal(0, std, EPISODE_COUNT)) - values.mean()

    episode_offsets = sample_noise(0.02)

    def build(experiment, cells, **overrides):
        table, rows = TABLES[experiment], []
        for (model, value), nlls in cells.items():
            for seed, nll in enumerate(nlls):
                row = {"model": model, "entrant": model, "shots": 1, "budget": None, "image_size": 26}
                row |= {table.axis: value, "test_nll": nll, "directory": tmp_path / f"{model}-{value}-{seed}"}
                row["directory"].mkdir(exist_ok=True)
                scores = pd.DataFrame(
                    {"group": range(EPISODE_COUNT), "nll": nll + episode_offsets + sample_noise(0.002)}
                )
                scores.assign(target=0, split="test", shots=row["shots"]).to_csv(
                    row["directory"] / SCORES_FILE
                )
                pd.DataFrame({"step": [1, 2], "val_nll": [2 * nll, 0]}).to_csv(row["directory"] / CURVE_FILE)
                rows.append(row | table.task.model_dump() | paper_setup | overrides)
        return Grid(experiment, pd.DataFrame(rows))

    return build
