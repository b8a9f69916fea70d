"""Prepared data that DVC pulls to a machine without the raw files."""

import shutil

import pytest
from project import Project, parse_executed_stages

from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.jobs.selection import get_skip_reasons


@pytest.fixture
def project(tmp_path, glyphs, monkeypatch):
    monkeypatch.setenv("PIXELSHOT_DATA", str(tmp_path / "downloads"))
    return Project(tmp_path, glyphs).use_optional_photos()


def test_dvc_uses_pulled_data_without_raw_files(project, tmp_path):
    project.commit_files().run("dvc", "repro", "prepare")
    project.run("sh", "-c", "dvc remote add -d store ../remote && dvc push prepare")
    project.run("sh", "-c", "git add . && git commit --message=prepared")
    expected = Dataset.open(project.load_params().paths.get_dataset_directory("photos")).metadata.fingerprint
    shutil.move(project.root, tmp_path / "origin")
    shutil.rmtree(tmp_path / "downloads")
    project.root.mkdir()
    project.run("git", "clone", tmp_path / "origin", ".")
    project.run("dvc", "pull", "prepare")

    assert parse_executed_stages(project.run("dvc", "repro", "prepare")) == ["fingerprint"]
    assert "Keeping the prepared photos" in project.run("dvc", "repro", "--force", "prepare")
    assert (
        Dataset.open(project.load_params().paths.get_dataset_directory("photos")).metadata.fingerprint
        == expected
    )
    assert get_skip_reasons(project.load_params()) == {}
