"""Running a DVC stage on the source code of the checkout that contains it.

`dvc exp run --queue` and `--temp` run stages in a snapshot of the repository, and commit that snapshot as the
experiment. The `pixelshot` executable would import the installed code instead.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

from pixelshot.pipeline.errors import PipelineError

SOURCE_ENTRIES = ("__init__.py", "models", "pipeline")
IMPORT_DIRECTORY = Path(".dvc/tmp/import")  # Both git and DVC ignore .dvc/tmp.


def switch_to_checkout() -> None:
    """Restart this process with the stage's checkout first on PYTHONPATH, which Ray's workers inherit.

    Outside a DVC stage, code is never imported because of the working directory.
    """
    root = _find_checkout() if "DVC_STAGE" in os.environ else None
    if root is None or (root / "pipeline").samefile(Path(__file__).parents[1]):
        return
    search_path = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    import_directory = root / IMPORT_DIRECTORY
    if search_path[:1] == [str(import_directory)]:
        raise PipelineError(f"cannot import PixelShot from {root}: {Path(__file__).parents[2]} shadows it")
    package_directory = import_directory / "pixelshot"
    package_directory.mkdir(parents=True, exist_ok=True)
    for name in SOURCE_ENTRIES:
        with suppress(FileExistsError):
            (package_directory / name).symlink_to(os.path.relpath(root / name, package_directory))
    os.environ["PYTHONPATH"] = os.pathsep.join([str(import_directory), *search_path])
    os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _find_checkout() -> Path | None:
    """Return the root of the enclosing DVC project, if it contains PixelShot's source code.

    DVC_ROOT is unusable: in a snapshot, it names the original repository.
    """
    root = next((path for path in (Path.cwd(), *Path.cwd().parents) if (path / ".dvc").is_dir()), None)
    is_checkout = root and all((root / "pipeline" / name).exists() for name in ("cli", "version.py"))
    return root if is_checkout else None
