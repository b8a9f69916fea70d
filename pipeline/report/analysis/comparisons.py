"""Differences in NLL between models, with 95% confidence intervals."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind

from pixelshot.pipeline.training.evaluation import compute_ci95
from pixelshot.pipeline.training.record import CURVE_FILE, SCORES_FILE


class Difference(NamedTuple):
    mean: float
    ci95: float

    def __str__(self) -> str:
        digits = 5 if self.ci95 < 0.0001 else 4
        return f"{self.mean:+.{digits}f}" + ("" if math.isnan(self.ci95) else f" ± {self.ci95:.{digits}f}")

    def is_below(self, limit: float) -> bool | None:
        """Return whether the interval is entirely below `limit`, or None if it contains `limit`."""
        return bool(self.mean < limit) if abs(self.mean - limit) > self.ci95 else None

    @property
    def verdict(self) -> str:
        return {True: "better", False: "worse", None: "inconclusive"}[self.is_below(0)]


def compute_paired_difference(model_rows: pd.DataFrame, baseline_rows: pd.DataFrame) -> Difference:
    """Return the model's test NLL minus the baseline's, paired by episode.

    Each argument has one result row per seed. If both have several seeds, the interval includes the
    variance across seeds as well as across test episodes.
    """
    difference = _read_episode_nlls(model_rows) - _read_episode_nlls(baseline_rows)
    seed_ci95 = _compute_welch_difference(model_rows.test_nll, baseline_rows.test_nll).ci95
    return Difference(
        difference.mean(), math.hypot(_compute_episode_ci95(difference), np.nan_to_num(seed_ci95))
    )


def compute_early_difference(model_rows: pd.DataFrame, baseline_rows: pd.DataFrame) -> Difference:
    """Return the difference in mean validation NLL over the first half of training.

    The interval is over seeds.
    """

    def read_early_val_nll(directory: Path) -> float:
        curve = pd.read_csv(directory / CURVE_FILE).dropna(subset="val_nll")
        return curve.val_nll.head(max(1, len(curve) // 2)).mean()

    return _compute_welch_difference(
        model_rows.directory.map(read_early_val_nll), baseline_rows.directory.map(read_early_val_nll)
    )


def compute_training_difference(model_rows: pd.DataFrame, baseline_rows: pd.DataFrame) -> Difference:
    return _compute_welch_difference(model_rows.train_nll, baseline_rows.train_nll)


def compute_mean_ci95(rows: pd.DataFrame) -> float:
    return _compute_episode_ci95(_read_episode_nlls(rows))


def _compute_welch_difference(model_nlls: pd.Series, baseline_nlls: pd.Series) -> Difference:
    """Return the difference of means over seeds. Welch's interval is NaN unless both have two or more."""
    low = high = math.nan
    if min(len(model_nlls), len(baseline_nlls)) > 1:
        low, high = ttest_ind(model_nlls, baseline_nlls, equal_var=False).confidence_interval()
    return Difference(model_nlls.mean() - baseline_nlls.mean(), (high - low) / 2)


def _compute_episode_ci95(nlls: pd.Series) -> float:
    episodes = nlls.reset_index()
    return compute_ci95(episodes.nll, episodes.group)


def _read_episode_nlls(rows: pd.DataFrame) -> pd.Series:
    """Return each test episode's NLL, averaged over the seeds in `rows`."""
    scores = pd.concat(pd.read_csv(directory / SCORES_FILE) for directory in rows.directory)
    test_scores = scores[(scores.split == "test") & (scores.shots == rows.shots.iloc[0])]
    return test_scores.groupby(["group", "target"]).nll.mean()
