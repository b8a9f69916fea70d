"""`pixelshot trial`."""

import pytest
from project import Project
from typer.testing import CliRunner

from pixelshot.pipeline.cli import app
from pixelshot.pipeline.errors import PipelineError


@pytest.fixture
def project(tmp_path, glyphs):
    return Project(tmp_path, glyphs).prepare_dataset()


def test_trial_does_not_require_data_of_other_experiments(project):
    project.params["prepare"]["unprepared"] = project.params["prepare"]["omniglot"]
    project.params["sweep"]["experiments"]["other"] = project.experiment | {"data": "unprepared"}
    project.save_params()
    options = ["--params", str(project.root / "params.yaml")]
    assert (
        "test_nll" in CliRunner().invoke(app, ["trial", "omniglot-conditional-2shot-seed0", *options]).output
    )
    with pytest.raises(PipelineError, match="other-unprepared-attention-2shot-seed0"):
        CliRunner().invoke(app, ["trial", "omniglot", *options], catch_exceptions=False)
