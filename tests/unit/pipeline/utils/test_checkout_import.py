"""Importing PixelShot from the checkout that contains a DVC stage."""

from project import Project


def test_command_imports_from_working_directory_only_in_dvc_stage(tmp_path, glyphs):
    project = Project(tmp_path, glyphs).install_source_code()
    del project.environment["PYTHONPATH"]
    (project.root / "pipeline/version.py").write_text("__version__ = 'checkout'")
    assert "checkout" not in project.run("pixelshot", "--version", fork=False)
    assert (
        project.run("env", "DVC_STAGE=sweep", "pixelshot", "--version", fork=False) == "pixelshot checkout\n"
    )
