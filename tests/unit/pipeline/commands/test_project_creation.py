"""`pixelshot init`."""

import pytest
from repository import PROFILES

from pixelshot.pipeline.commands.init import create_project
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.errors import PipelineError


@pytest.mark.parametrize("profile", PROFILES)
def test_create_project_copies_profile_and_sets_root(profile, tmp_path):
    create_project(tmp_path / "a" / "b", profile)
    created, original = (
        load_params(directory / "params.yaml") for directory in (tmp_path / "a" / "b", PROFILES[profile])
    )
    assert created == original.model_copy(update={"root": tmp_path / "a" / "b"})


def test_create_project_overwrites_no_file(tmp_path):
    (tmp_path / ".gitignore").write_text("/notes")
    create_project(tmp_path, "demo")
    with pytest.raises(PipelineError, match=r"dvc\.yaml exists"):
        create_project(tmp_path, "small")
    assert (tmp_path / ".gitignore").read_text() == "/notes\n/data/\n/dvc_plots/\n/outputs/\n/runs/\n"
    assert load_params(tmp_path / "params.yaml").profile == "demo"


def test_create_project_rejects_unknown_profile_before_writing(tmp_path):
    with pytest.raises(PipelineError, match="choose from demo, context"):
        create_project(tmp_path / "new", "../small")
    assert not (tmp_path / "new").exists()
