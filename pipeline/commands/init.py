"""The init command: create a DVC project for an installed PixelShot."""

import re
from pathlib import Path

from dulwich.repo import Repo

from pixelshot.pipeline.errors import PipelineError

TEMPLATES = Path(__file__).resolve().parents[2]  # The root of a clone, or the installed package.
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"
IGNORED_DIRECTORIES = ("data", "dvc_plots", "outputs", "runs")


def create_project(directory: Path, profile: str) -> None:
    """Create a project in `directory` from the params.yaml of `profile`. No existing file is replaced."""
    profiles = {"demo": TEMPLATES / "params.yaml"}
    profiles |= {path.parent.name: path for path in sorted(TEMPLATES.glob("profiles/*/params.yaml"))}
    if profile not in profiles:
        raise PipelineError(f"unknown profile {profile}; choose from {', '.join(profiles)}")
    for name in ("dvc.yaml", "params.yaml"):
        if (directory / name).exists():
            raise PipelineError(f"{directory / name} exists; choose another directory")

    files = {
        "dvc.yaml": (TEMPLATES / "dvc.yaml").read_text(encoding="utf-8"),
        "params.yaml": re.sub(r"(?m)^root: .*$", "root: .", profiles[profile].read_text(encoding="utf-8")),
        ".dvc/.gitignore": "/cache\n/config.local\n/tmp\n",
        ".dvc/config": DVC_CONFIG,
    }
    (directory / ".dvc").mkdir(parents=True, exist_ok=True)
    ensure_git_repository(directory)
    for name, text in files.items():
        if not (directory / name).exists():
            (directory / name).write_text(text, encoding="utf-8")
    with (directory / ".gitignore").open("a", encoding="utf-8") as gitignore:
        gitignore.write(
            "\n" * bool(gitignore.tell()) + "".join(f"/{name}/\n" for name in IGNORED_DIRECTORIES)
        )


def ensure_git_repository(directory: Path = Path()) -> None:
    """Create an empty repository, unless `directory` is inside one. It needs no git executable.

    DVC's alternative, `core.no_scm`, would keep `dvc exp` disabled after a later `git init`.
    """
    directory = directory.resolve()
    if not any((parent / ".git").exists() for parent in (directory, *directory.parents)):
        Repo.init(directory).close()
