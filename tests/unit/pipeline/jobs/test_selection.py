"""Skip reasons of unselected datasets, and of datasets whose raw files are missing."""

import pytest

from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.datasets.sources.base import MissingDataError
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.selection import (
    ABSENT_FILE,
    describe_inputs,
    get_selected_experiments,
    get_skip_reasons,
    locate_raw_files,
)

PARAMS_YAML = """\
profile: test
root: .
prepare:
  letters: {source: glyphs}
  photos: {source: imagenet, size: 24, optional: true}
sweep:
  experiments:
    omniglot: {data: letters, shots: [1], models: {conditional: {}}, train: {steps: 1}}
    flip: {data: photos, shots: [1], models: {conditional: {}}, train: {steps: 1}}
report: {}
"""


@pytest.fixture
def params(tmp_path, monkeypatch):
    monkeypatch.delenv("PIXELSHOT_EXPERIMENTS", raising=False)
    (tmp_path / "params.yaml").write_text(PARAMS_YAML)
    return load_params(tmp_path / "params.yaml", check_models=False)


def prepare_unselected_photos(params):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("PIXELSHOT_EXPERIMENTS", "omniglot")
        prepare_data(params, "photos")


@pytest.mark.parametrize(
    ("selection", "is_unselected", "expected_fingerprint"),
    [("omniglot", True, "not needed"), ("", False, "missing")],
)
def test_locate_raw_files_distinguishes_unselected_from_missing(
    selection, is_unselected, expected_fingerprint, params, monkeypatch
):
    monkeypatch.setenv("PIXELSHOT_EXPERIMENTS", selection)
    reason = locate_raw_files(params, "photos")
    assert reason.is_unselected == is_unselected
    assert describe_inputs(params, "photos", reason) == {"raw": expected_fingerprint}


def test_locate_raw_files_requires_optional_dataset_of_selected_experiment(params, monkeypatch):
    monkeypatch.setenv("PIXELSHOT_EXPERIMENTS", "flip")
    with pytest.raises(MissingDataError):
        locate_raw_files(params, "photos")


def test_get_skip_reasons_reports_unselected_experiment(params, monkeypatch):
    monkeypatch.setenv("PIXELSHOT_EXPERIMENTS", "omniglot")
    assert get_skip_reasons(params) == {"flip": "it was not selected."}


def test_get_skip_reasons_reports_unselected_dataset_regardless_of_message(params):
    prepare_unselected_photos(params)
    (params.paths.get_dataset_directory("photos") / ABSENT_FILE).write_text("Another message.\n")
    assert get_skip_reasons(params) == {"flip": "the raw files for photos were not prepared."}


@pytest.mark.parametrize("was_unselected", [False, True])
def test_get_skip_reasons_reports_missing_raw_files(was_unselected, params):
    if was_unselected:
        prepare_unselected_photos(params)
    prepare_data(params, "photos")
    assert get_skip_reasons(params) == {"flip": "the raw files for photos were not found."}


def test_get_selected_experiments_rejects_unknown_name(params, monkeypatch):
    monkeypatch.setenv("PIXELSHOT_EXPERIMENTS", "omniglot,mnist")
    with pytest.raises(PipelineError, match="no experiment mnist; choose from omniglot, flip"):
        get_selected_experiments(params)
