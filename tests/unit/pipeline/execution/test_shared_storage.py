"""Transferring records through a cluster's shared storage."""

import os

import pytest
from project import Project

from pixelshot.pipeline.execution.storage import SharedStorage, get_dataset_key
from pixelshot.pipeline.jobs.planner import plan_jobs


@pytest.fixture
def project(tmp_path, glyphs):
    return Project(tmp_path, glyphs).prepare_dataset()


@pytest.mark.parametrize("truncated_size", [0, 1000])
def test_damaged_record_is_rebuilt_without_retraining(project, tmp_path, truncated_size, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    job = plan_jobs(project.load_params())["omniglot-conditional-2shot-seed0"]
    storage, curves = SharedStorage.from_location("shared", tmp_path), []
    storage.upload_dataset(job)
    storage.run_job(job, get_dataset_key(job), False, curves.append)
    os.truncate(next(tmp_path.glob("shared/trials/*/record.zip")), truncated_size)
    storage.collect_record(job)
    assert not job.is_finished
    storage.run_job(job, get_dataset_key(job), False, curves.append)
    storage.collect_record(job)
    assert job.is_finished
    assert len(curves) == 2, "the trial was trained twice"
