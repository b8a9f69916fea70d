import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pixelshot.pipeline.training.evaluation import compute_ci95


def test_ci95_matches_t_interval_of_group_means():
    values = pd.Series(np.random.default_rng(0).normal(size=60))
    groups = pd.Series(np.arange(60) // 5)
    low, high = stats.ttest_1samp(values.groupby(groups).mean(), 0).confidence_interval()
    assert compute_ci95(values, groups) == pytest.approx((high - low) / 2)
    assert math.isnan(compute_ci95(values, groups * 0))
