"""The committed weights, tables and expected results."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from repository import ROOT
from typer.testing import CliRunner

from pixelshot.models import load
from pixelshot.models.layers.gated import GatedLayer
from pixelshot.models.pixelcnn import PixelCNN
from pixelshot.pipeline.cli import app
from pixelshot.pipeline.commands.compare import compare_results
from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.commands.report import write_report
from pixelshot.pipeline.commands.rescore import rescore_trials
from pixelshot.pipeline.commands.trial import run_single_trial
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.training.record import WEIGHTS_FILE

EXPECTED_DIRECTORY, REPORT_DIRECTORY = ROOT / "tests/regression/expected", ROOT / "reports/small"
EXPECTED_NLLS = json.loads((EXPECTED_DIRECTORY / "weights.json").read_bytes())
WEIGHTS_PATHS = sorted(REPORT_DIRECTORY.glob(f"records/*/{WEIGHTS_FILE}"))


@pytest.fixture
def params(tmp_path):
    shutil.copytree(REPORT_DIRECTORY, tmp_path / "reports/small")
    return load_params(ROOT / "profiles/small/params.yaml").model_copy(update={"root": tmp_path})


def score_random_walks(model):
    """Return the NLLs of three platform-independent random walks, with shifted copies as supports."""
    rng, (_, image_size, _) = np.random.RandomState(0), model.shape
    images = torch.zeros(3, *model.shape, dtype=torch.uint8)
    for image in images:
        rows, columns = (image_size // 2 + rng.randint(-1, 2, (2, 12)).repeat(3, axis=1).cumsum(1)) % (
            image_size - 1
        )
        image[0, rows, columns] = image[0, rows + 1, columns] = image[0, rows, columns + 1] = 1
    shifted_images = [images.roll((i % 2, i // 2), dims=(2, 3)) for i in range(1, 1 + model.shot_counts[-1])]
    support, label = torch.stack(shifted_images, dim=1) if shifted_images else None, torch.arange(3)
    with torch.no_grad():
        return (-model.log_prob(images, support, label=label if model.classes else None)).tolist()


def test_archived_weights_match_params_and_total_under_10_mb(params):
    assert {path.parent.name for path in WEIGHTS_PATHS} == set(params.report.weights) == set(EXPECTED_NLLS)
    assert sum(path.stat().st_size for path in WEIGHTS_PATHS) < 10e6


@pytest.mark.parametrize("path", WEIGHTS_PATHS, ids=lambda path: path.parent.name)
def test_archived_weights_reproduce_expected_nlls(path):
    assert score_random_walks(load(path)) == pytest.approx(EXPECTED_NLLS[path.parent.name], rel=1e-4)


def test_archived_weights_reproduce_recorded_scores_on_real_data(real_data, params, monkeypatch):
    monkeypatch.setenv("PIXELSHOT_DATA", str(real_data))
    (result,) = rescore_trials(params, ["omniglot-attention-4shot-seed0"])
    assert result.passed, str(result)


def test_archived_records_reproduce_committed_tables(params):
    write_report(params, from_archive=True)
    for name in ("README.md", "results.csv", "tables.tex"):
        assert (params.paths.reports / name).read_bytes() == (REPORT_DIRECTORY / name).read_bytes()


@pytest.fixture
def demo_params(tmp_path):
    """The demo profile, reduced to one trial and no sample figures."""
    settings = yaml.safe_load((ROOT / "params.yaml").read_bytes())
    experiment = settings["sweep"]["experiments"]["omniglot"]
    experiment |= {"shots": [1], "models": {"conditional": experiment["models"]["conditional"]}}
    settings |= {
        "sweep": {"experiments": {"omniglot": experiment}},
        "report": {"without_images": ["omniglot"]},
    }
    (tmp_path / "params.yaml").write_text(yaml.safe_dump(settings))
    return load_params(tmp_path / "params.yaml")


def run_demo_check(params):
    """Train and report the trial, and return the result of `pixelshot compare` against its expected row."""
    prepare_data(params, "omniglot")
    run_single_trial(params, "omniglot-conditional-1shot-seed0")
    write_report(params, from_archive=True)
    expected_path = params.root / "expected.csv"
    expected_rows = pd.read_csv(EXPECTED_DIRECTORY / "demo.csv")
    expected_rows.query("entrant == 'conditional' and image_size == 26 and shots == 1").to_csv(expected_path)
    arguments = ["compare", str(expected_path), str(params.paths.reports / "results.csv")]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_demo_check_passes_unmodified_model(demo_params):
    assert run_demo_check(demo_params).exit_code == 0


def test_demo_check_fails_model_without_link_between_stacks(demo_params, monkeypatch):
    read_left = GatedLayer.read_left
    monkeypatch.setattr(
        GatedLayer, "read_left", lambda self, x, link, cache: read_left(self, x, 0 * link, cache)
    )
    with pytest.raises(PipelineError, match="1 of 1 test NLLs are missing or outside the tolerance"):
        run_demo_check(demo_params)


def test_demo_check_fails_model_with_zeroed_supports(demo_params, monkeypatch):
    condition = PixelCNN.condition
    monkeypatch.setattr(
        PixelCNN, "condition", lambda self, support, label: condition(self, 0 * support, label)
    )
    with pytest.raises(PipelineError, match="1 of 1 rows show no effect of the supports"):
        run_demo_check(demo_params)
    assert pd.read_csv(demo_params.paths.reports / "results.csv").support_sensitivity.tolist() == [0]


def test_demo_rows_with_supports_require_support_sensitivity(tmp_path):
    expected = pd.read_csv(EXPECTED_DIRECTORY / "demo.csv")
    expected.assign(support_sensitivity=0).to_csv(tmp_path / "measured.csv")
    rows = compare_results(EXPECTED_DIRECTORY / "demo.csv", tmp_path / "measured.csv", 0.02)
    assert rows.passed.tolist() == (expected.shots == 0).tolist()
