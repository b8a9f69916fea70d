"""`run_checks` and `pixelshot check`, on built-in, custom and deliberately defective models."""

import pytest
import torch
from own_models import Rows
from repository import ROOT
from small_models import build_small_model
from typer.testing import CliRunner

from pixelshot.models import CATALOG, DensityModel, build
from pixelshot.models.check_suite import run_checks
from pixelshot.pipeline.cli import app
from pixelshot.pipeline.errors import PipelineError

TASK = {"shape": (1, 5, 5), "levels": 2, "shots": 1, "classes": 0}


class LeaksAtLargeShape(Rows):
    def conditionals(self, episodes):
        self.leak = int(self.shape[1] > 4)
        return super().conditionals(episodes)


class LeaksInScoring(Rows):
    def compute_pixel_log_probs(self, episodes):
        self.leak = 1
        scores, self.leak = super().compute_pixel_log_probs(episodes), 0
        return scores


class DependsOnBatch(Rows):
    def forward(self, episodes):
        return super().forward(episodes) + episodes.images.float().mean()


class Unnormalised(Rows):
    def conditionals(self, episodes):
        return super().conditionals(episodes) + 0.01


class RaisesError(Rows):
    def conditionals(self, episodes):
        return self.net(episodes.images.float())


class StochasticBound(DensityModel):
    is_bound, generate = True, None

    def __init__(self, shape, levels, shots, classes):
        super().__init__(shape, levels, range(shots, shots + 1), classes)
        self.exact = Rows(shape, levels, shots, classes)

    def forward(self, episodes):
        return self.exact(episodes) - torch.rand(len(episodes.images))


def collect_failures(model):
    return [str(result) for result in run_checks(model) if result.status != "passed"]


def test_check_command_passes_causal_model_and_fails_leaky_model():
    causal = CliRunner().invoke(app, ["check", "own_models:Rows"])
    assert (causal.exit_code, causal.output.count("passed")) == (0, 5)
    leaky = CliRunner().invoke(app, ["check", "own_models:Rows", "--set", "leak=1"])
    assert "FAILED  no pixel depends on itself or a later pixel, at 1x26x26" in leaky.output
    assert isinstance(leaky.exception, PipelineError)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("LeaksAtLargeShape", "depends on a value that does not precede it"),
        ("LeaksInScoring", "not the product of its conditionals"),
        ("DependsOnBatch", "depends on the other images"),
        ("Unnormalised", "do not sum to 1"),
        ("RaisesError", "test_check_suite.py, line"),
    ],
)
def test_run_checks_detects_defect(name, message):
    assert message in "".join(collect_failures(build(f"{__name__}:{name}", **TASK)))


def test_run_checks_accepts_stochastic_bound():
    assert collect_failures(build(f"{__name__}:StochasticBound", **TASK)) == []


@pytest.mark.parametrize("name", CATALOG)
def test_catalog_model_passes_run_checks(name):
    assert collect_failures(build_small_model(name)) == []


def test_documented_example_passes_run_checks(tmp_path, monkeypatch):
    manual = (ROOT / "docs/own-models.md").read_text(encoding="utf-8")
    (tmp_path / "my_models.py").write_text(manual.partition("```python")[2].partition("```")[0])
    monkeypatch.syspath_prepend(tmp_path)
    assert collect_failures(build("my_models:Rows", **TASK)) == []
