"""DVC in a project that `pixelshot init` created."""

import subprocess
import sys

import pytest

from pixelshot.pipeline.commands.init import create_project


@pytest.mark.parametrize("git_init_first", [False, True])
def test_dvc_exp_works_without_analytics_whether_git_init_runs_before_or_after(
    git_init_first, tmp_path, monkeypatch
):
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(tmp_path / "site"))
    project_directory = tmp_path / "my project"
    if git_init_first:
        subprocess.run(["git", "init", "--quiet", tmp_path], check=True)
    create_project(project_directory, "demo")
    assert (project_directory / ".git").exists() != git_init_first

    def run_dvc(*arguments):
        return subprocess.check_output([sys.executable, "-m", "dvc", *arguments], cwd=project_directory)

    assert run_dvc("config", "core.analytics").strip() == b"false"
    assert run_dvc("stage", "list", "--name-only").split()[-2:] == [b"sweep", b"report"]
    script = "git add . && git -c user.name=test -c user.email=test commit --quiet --message=test"
    subprocess.run(
        script if git_init_first else f"git init && {script}", shell=True, cwd=project_directory, check=True
    )
    assert b"workspace" in run_dvc("exp", "show", "--csv")
