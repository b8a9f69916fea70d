"""The locks that prevent two processes from training the same trial or profile."""

import pytest
from project import Project

from pixelshot.pipeline.commands.sweep import run_sweep
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.planner import plan_jobs
from pixelshot.pipeline.utils import locks


@pytest.fixture
def project(tmp_path, glyphs):
    return Project(tmp_path, glyphs).prepare_dataset()


def test_locks_reject_concurrent_trial_and_sweep(project, monkeypatch):
    monkeypatch.setattr(locks, "LOCK_TIMEOUT_SECONDS", 0.1)
    params = project.load_params()
    job = plan_jobs(params)["omniglot-conditional-2shot-seed0"]

    def run_job_again(curve):
        with pytest.raises(PipelineError, match="another process is already training this trial"):
            job.run(False, on_progress=print)

    job.run(False, on_progress=run_job_again)
    assert job.is_finished
    with (
        locks.acquire_lock(params.paths.get_lock_path("training"), "testing"),
        pytest.raises(PipelineError, match="the test profile"),
    ):
        run_sweep(params)
