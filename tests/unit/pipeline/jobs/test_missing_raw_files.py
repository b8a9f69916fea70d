"""Prepared data whose raw files are missing."""

import pytest
from project import Project

from pixelshot.pipeline.commands.fingerprint import write_fingerprints
from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError


@pytest.fixture
def project(tmp_path, glyphs, monkeypatch):
    monkeypatch.setenv("PIXELSHOT_DATA", str(tmp_path / "downloads"))
    return Project(tmp_path, glyphs).use_optional_photos()


def compute_stage_fingerprint(project):
    params = project.load_params()
    write_fingerprints(params)
    return (params.paths.outputs / "fingerprints/prepare-photos.json").read_text()


def test_experiment_selection_keeps_prepared_data_without_raw_files(project, monkeypatch):
    project.params["prepare"]["other"] = {"source": "glyphs"}
    project.params["sweep"]["experiments"]["other"] = project.experiment | {"data": "other"}
    project.save_params()
    prepare_data(project.load_params(), "photos")
    expected = compute_stage_fingerprint(project)
    monkeypatch.setenv("PIXELSHOT_DATA", "missing")
    for experiment in ("other", "omniglot"):
        monkeypatch.setenv("PIXELSHOT_EXPERIMENTS", experiment)
        assert compute_stage_fingerprint(project) == expected


def test_outdated_data_without_raw_files_is_rejected_but_not_deleted(project, monkeypatch):
    prepare_data(project.load_params(), "photos")
    monkeypatch.setenv("PIXELSHOT_DATA", "missing")
    project.params["prepare"]["photos"]["size"] = 12
    project.save_params()
    with pytest.raises(PipelineError, match=r"not prepared with the current `prepare\.photos` settings"):
        compute_stage_fingerprint(project)
    assert Dataset.open(project.load_params().paths.get_dataset_directory("photos")).shape == (3, 8, 8)


@pytest.mark.parametrize("setting", [{"optional": False}, {"redistributable": True}])
def test_policy_setting_does_not_require_raw_files(project, monkeypatch, setting):
    prepare_data(project.load_params(), "photos")
    expected = compute_stage_fingerprint(project)
    monkeypatch.setenv("PIXELSHOT_DATA", "missing")
    project.params["prepare"]["photos"] |= setting
    project.save_params()
    assert compute_stage_fingerprint(project) == expected


def test_data_without_recorded_inputs_is_used_only_if_its_size_matches(project, monkeypatch):
    params = project.load_params()
    params.prepare["photos"].prepare_dataset(params.root, params.paths.get_dataset_directory("photos"))
    monkeypatch.setenv("PIXELSHOT_DATA", "missing")
    compute_stage_fingerprint(project)
    prepare_data(params, "photos")
    assert Dataset.open(params.paths.get_dataset_directory("photos")).shape == (3, 8, 8)
    project.params["prepare"]["photos"]["size"] = 6
    project.save_params()
    with pytest.raises(PipelineError, match="raw files are missing"):
        compute_stage_fingerprint(project)
