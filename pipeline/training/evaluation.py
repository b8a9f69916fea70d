"""Evaluation on fixed episodes, and confidence intervals."""

import math

import numpy as np
import pandas as pd
import torch
from scipy.special import stdtrit

from pixelshot.models.base import DensityModel
from pixelshot.pipeline.datasets.episodes import EpisodeSampler

EVALUATION_BATCH_SIZE = 512


@torch.no_grad()
def evaluate_model(model: DensityModel, sampler: EpisodeSampler, limit: int | None = None) -> pd.DataFrame:
    """Score at most `limit` fixed episodes of `sampler`, in float32.

    Returns one row per episode: its `target` index, its `group`, and its `nll` in nats per dimension.
    """
    targets = sampler.select_targets(limit)
    was_training = model.training
    model.eval()
    log_probs = []
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        for start in range(0, len(targets), EVALUATION_BATCH_SIZE):
            images, support, label = sampler.get_episodes(targets[start : start + EVALUATION_BATCH_SIZE])
            log_probs.append(model.log_prob(images, support, label=label))
    model.train(was_training)
    nll = -torch.cat(log_probs).cpu().double().numpy() / math.prod(model.shape)
    return pd.DataFrame({"target": targets, "group": sampler.get_unit_ids(targets), "nll": nll})


def compute_ci95(values: pd.Series, groups: pd.Series) -> float:
    """Return the half-width of the 95% confidence interval of the mean of `values`.

    The standard error is clustered by `groups`, because images of one group are not independent.
    """
    residuals = (values - values.mean()).groupby(groups).sum().to_numpy()
    group_count = len(residuals)
    if group_count < 2:
        return math.nan
    standard_error = np.sqrt(group_count / (group_count - 1) * np.square(residuals).sum()) / len(values)
    return float(stdtrit(group_count - 1, 0.975) * standard_error)
