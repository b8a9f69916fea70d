"""Running one trial, without Ray, MLflow or DVC."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from pixelshot.models import load
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.training.record import SAMPLES_FILE, SCORES_FILE, WEIGHTS_FILE, Record


@pytest.mark.parametrize(
    ("optimizer", "precision"), [("muon", "bfloat16"), ("adamw", "float32"), ("rmsprop", "auto")]
)
def test_trial_outperforms_independent_pixel_baseline(
    optimizer, precision, run_small_trial, glyphs, tmp_path
):
    record = run_small_trial(tmp_path, optimizer=optimizer, precision=precision)
    assert record.scores[2].test_nll < 0.8 * stats.bernoulli.entropy(Dataset.open(glyphs).test.images.mean())


def test_saved_weights_reproduce_recorded_scores(run_small_trial, glyphs, tmp_path):
    record = run_small_trial(tmp_path, save_figure=True, steps=10)
    assert Record.exists(tmp_path)
    assert (tmp_path / SAMPLES_FILE).is_file()
    assert Record.read(tmp_path) == record

    dataset = Dataset.open(glyphs)
    sampler = EpisodeSampler(dataset, "test", 2, Task())
    images, support, _ = sampler.get_episodes(np.arange(len(dataset.test)))
    nll = -load(tmp_path / WEIGHTS_FILE).log_prob(images, support).detach().numpy() / (26 * 26)
    assert record.scores[2].test_nll == pytest.approx(nll.mean(), rel=1e-5)
    recorded_nll = pd.read_csv(tmp_path / SCORES_FILE).query("split == 'test'").nll.to_numpy()
    assert recorded_nll == pytest.approx(nll, rel=1e-4)


def test_diverged_trial_writes_no_record(run_small_trial, tmp_path):
    with pytest.raises(PipelineError, match="no longer finite at step 10"):
        run_small_trial(tmp_path, learning_rate=1e30)
    assert not Record.exists(tmp_path)
