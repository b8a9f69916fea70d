"""Directory traversal, versioned JSON files and atomic writes."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from pixelshot.pipeline.errors import DamagedFileError, PipelineError


def walk_files(directory: Path) -> Iterator[PurePosixPath]:
    """Yield the relative path of each non-hidden file in `directory`, sorted, following symbolic links."""

    def raise_error(error: OSError) -> None:
        raise error

    for parent, directories, files in os.walk(directory, onerror=raise_error, followlinks=True):
        directories[:] = sorted(name for name in directories if not name.startswith("."))
        relative_parent = PurePosixPath(Path(parent).relative_to(directory).as_posix())
        for name in sorted(name for name in files if not name.startswith(".")):
            if not Path(parent, name).exists():  # The link may point to an entire directory of images.
                raise PipelineError(f"{Path(parent, name)} is a broken symbolic link; repair or remove it")
            yield relative_parent / name


def is_supported_file(path: PurePosixPath, suffixes: tuple[str, ...]) -> bool:
    """Return whether `path` has one of `suffixes`, and is neither hidden nor macOS archive metadata."""
    return path.suffix.lower() in suffixes and not any(
        part.startswith((".", "__MACOSX")) for part in path.parts
    )


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters, so that a file name cannot inject newlines or terminal commands."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def read_versioned(path: Path, max_version: int) -> dict[str, Any]:
    """Read a JSON object, and raise PipelineError if its `version` field exceeds `max_version`."""
    try:
        fields = json.loads(path.read_bytes())
        is_newer = fields["version"] > max_version
    except (KeyError, TypeError, ValueError) as error:
        raise DamagedFileError(f"{path} is damaged; restore it, or delete its directory") from error
    if is_newer:
        raise PipelineError(
            f"{path.parent} has format version {fields['version']}; upgrade PixelShot "
            f"(this release reads versions up to {max_version})"
        )
    return fields


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `path` if the block succeeds."""
    temp_path, backup_path = (path.with_name(f".{path.name}.{suffix}") for suffix in ("part", "old"))
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_path(temp_path)
    try:
        yield temp_path
        if temp_path.is_file():
            sync_file(temp_path)
        if path.is_dir():
            _remove_path(backup_path)
            path.replace(backup_path)
            temp_path.replace(path)
            _remove_path(backup_path)
        else:
            temp_path.replace(path)
    finally:
        _remove_path(temp_path)


def copy_file(source: Path, destination: Path) -> None:
    """Copy atomically, creating the parent directories of `destination`."""
    with write_atomically(destination) as temp_path:
        shutil.copyfile(source, temp_path)


def sync_file(path: Path) -> None:
    """Flush a file to disk, so that a power failure after a rename cannot leave it incomplete."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
