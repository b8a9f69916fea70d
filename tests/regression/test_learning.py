"""Every conditional model learns to use its support set, and every paper configuration can train."""

import numpy as np
import pytest
import torch
from repository import ROOT
from small_models import build_small_model

from pixelshot.models import CATALOG, build, checks
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.datasets.episodes import EpisodeSampler, Task
from pixelshot.pipeline.datasets.storage import SPLITS, Dataset, DatasetMetadata, write_splits
from pixelshot.pipeline.training.device import DeviceConfig
from pixelshot.pipeline.training.loop import fit
from pixelshot.pipeline.training.optimizers import Optimizer
from pixelshot.pipeline.training.settings import TrainingConfig

PAPER = load_params(ROOT / "profiles/paper/params.yaml")
PAPER_DATA = {
    "omniglot": {"shape": (1, 26, 26), "levels": 2},
    "mnist": {"shape": (1, 28, 28), "levels": 2, "classes": 10},
    "imagenet24": {"shape": (3, 24, 24), "levels": 256},
    "imagenet48": {"shape": (3, 48, 48), "levels": 256},
    "products": {"shape": (3, 32, 32), "levels": 256},
}
PIXELCNN = {"layers": 4, "planes": 8, "encoder_planes": 8}
MULTISCALE = {"layers": 2, "upscaler_layers": 2, "planes": 8, "embedding": 16}
LEARNING_SETTINGS = {
    **dict.fromkeys(["conditional", "attention", "meta", "attention-meta"], PIXELCNN),
    **dict.fromkeys(["multiscale", "attention-multiscale"], MULTISCALE),
}


@pytest.fixture(scope="module")
def stripes(tmp_path_factory):
    """A dataset in which each group has its own pattern of three mostly-on or mostly-off column pairs."""
    directory, rng = tmp_path_factory.mktemp("stripes"), np.random.default_rng(0)
    probabilities = {
        (split, str(g)): rng.choice([0.1, 0.9], 3).repeat(2) for split in SPLITS for g in range(48)
    }
    write_splits(
        directory,
        (1, 6, 6),
        ((*key, rng.random((6, 6)) < p) for key, p in probabilities.items() for _ in range(6)),
    )
    return Dataset.finalize(
        directory, DatasetMetadata(origin="demo", description="", levels=2, preprocessing={})
    )


@pytest.mark.parametrize("name", [name for name in CATALOG if name not in ("gated", "dense")])
def test_matching_support_set_scores_higher_after_training(name, stripes, tmp_path):
    model = build_small_model(name, stripes.shape, shots=2, **LEARNING_SETTINGS.get(name, {}))
    train, val, test = (EpisodeSampler(stripes, split, 2, Task()) for split in SPLITS)
    settings = TrainingConfig(steps=120, batch_size=16, learning_rate=0.02, validations=1, val_episodes=8)
    fit(
        model,
        train,
        val,
        settings,
        seed=0,
        device_config=DeviceConfig.detect("float32"),
        checkpoint=tmp_path / "state",
    )

    images, support, _ = test.get_episodes(test.targets)
    with torch.no_grad():
        gain = model.log_prob(images, support) - model.log_prob(images, support.roll(6, dims=0))
    assert gain.mean() > 1  # Nats per image. A model that ignores its support set has a gain of 0.


def iterate_paper_configurations():
    for name, experiment in PAPER.sweep.experiments.items():
        for data in experiment.data:
            for variant in experiment.iterate_variants():
                yield pytest.param(name, data, variant, id="-".join(map(str, (data, *variant[:4]))))


@pytest.mark.parametrize(("experiment", "data", "variant"), list(iterate_paper_configurations()))
def test_paper_configuration_trains_and_has_documented_parameter_count(experiment, data, variant):
    model_alias, name, budget, (*_, shots), architecture = variant
    if name == "convdraw":  # All steps share their weights, so 2 steps train the same parameters as 12.
        architecture = architecture | {"draw_steps": 2}
    torch.manual_seed(0)
    model = build(name, budget=budget, shots=shots, **PAPER_DATA[data], **architecture)
    optimizer = Optimizer(model, PAPER.sweep.experiments[experiment].get_training_config(model_alias))
    initial_weights = torch.nn.utils.parameters_to_vector(model.parameters())
    model.loss(checks.sample_random_episodes(model, 1)).backward()
    optimizer.set_learning_rate(0.5)
    optimizer.step()
    updated_weights = torch.nn.utils.parameters_to_vector(model.parameters())
    assert updated_weights.isfinite().all()
    assert (updated_weights != initial_weights).float().mean() > 0.5

    rows = (ROOT / "docs/models.md").read_text(encoding="utf-8").splitlines()
    assert any(row.startswith(f"| `{name}` |") and f" {model.parameter_count:,}" in row for row in rows)
