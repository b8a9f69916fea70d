"""Detection and repair of corrupt records in the trial store."""

import pytest
from photo_project import (
    FIRST_TRIAL,
    copy_project,
    create_trained_project,
    read_files,
    truncate_file,
)

from pixelshot.pipeline.commands.trial import run_single_trial
from pixelshot.pipeline.jobs import dvc_sync
from pixelshot.pipeline.jobs.planner import plan_jobs
from pixelshot.pipeline.training.record import (
    RECORD_FILE,
    SAMPLES_FILE,
    SCORES_FILE,
    WEIGHTS_FILE,
    find_corruption,
)


@pytest.fixture(scope="module")
def trained_params(tmp_path_factory):
    return create_trained_project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def params(trained_params, tmp_path):
    return copy_project(trained_params, tmp_path / "copy")


@pytest.mark.parametrize("file_name", [RECORD_FILE, SCORES_FILE, WEIGHTS_FILE, SAMPLES_FILE])
def test_trial_reports_and_retrains_corrupt_record(params, file_name, capsys):
    job = plan_jobs(params)[FIRST_TRIAL]
    expected_content = (job.directory / SCORES_FILE).read_bytes()
    truncate_file(job.directory / file_name)
    assert not job.is_finished
    run_single_trial(params, FIRST_TRIAL)
    assert f"{job.directory / file_name} is damaged" in capsys.readouterr().out
    assert job.is_finished
    assert (job.directory / SCORES_FILE).read_bytes() == expected_content


def test_checksum_detects_flipped_bit_in_weights(params):
    content = bytearray((path := params.paths.trials / FIRST_TRIAL / WEIGHTS_FILE).read_bytes())
    content[-4] ^= 1
    path.write_bytes(content)
    assert "weights_sha256" in find_corruption(path.parent)


def test_import_outputs_repairs_corrupt_store(params):
    job = plan_jobs(params)[FIRST_TRIAL]
    truncate_file(job.directory / WEIGHTS_FILE)
    dvc_sync.import_outputs(params.paths)
    assert read_files(job.directory) == read_files(params.paths.trials / FIRST_TRIAL)
