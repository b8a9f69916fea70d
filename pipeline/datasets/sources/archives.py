"""Streaming the files of a directory, a zip archive or a tar archive in name order."""

import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.files import is_supported_file, walk_files

MemberReaders = dict[PurePosixPath, Callable[[], bytes]]


def read_files(path: Path, suffixes: tuple[str, ...]) -> Iterator[tuple[PurePosixPath, bytes]]:
    """Yield the name and contents of each file in `path` with one of `suffixes`, including in nested tars."""
    with _translate_archive_errors(path):
        if path.is_dir():
            yield from (
                (name, (path / name).read_bytes())
                for name in walk_files(path)
                if is_supported_file(name, suffixes)
            )
        elif path.suffix == ".tar":
            with tarfile.open(path, "r:") as archive:
                yield from _read_tar(archive, PurePosixPath(), suffixes)
        else:
            with open_members(path) as members:
                yield from (
                    (name, members[name]()) for name in sorted(members) if is_supported_file(name, suffixes)
                )


@contextmanager
def open_members(path: Path) -> Iterator[MemberReaders]:
    """Open the directory or zip archive `path` for random access: map each file name to a read function."""
    with _translate_archive_errors(path):
        if path.is_dir():
            yield {name: (path / name).read_bytes for name in walk_files(path)}
        else:
            with zipfile.ZipFile(path) as archive:
                names = archive.namelist()
                yield {PurePosixPath(name.replace("\\", "/")): partial(archive.read, name) for name in names}


def _read_tar(
    archive: tarfile.TarFile, parent: PurePosixPath, suffixes: tuple[str, ...]
) -> Iterator[tuple[PurePosixPath, bytes]]:
    members = sorted(archive, key=lambda member: member.name)
    # tarfile treats truncation or a corrupt header as the end of the archive. A valid one ends in zeros.
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError(f"truncated after {len(members)} members")
    for member in members:
        name = parent / member.name
        if (
            member.isfile()
            and is_supported_file(name, (*suffixes, ".tar"))
            and (file := archive.extractfile(member))
        ):
            if name.suffix == ".tar":
                with tarfile.open(fileobj=file, mode="r:") as inner_archive:
                    yield from _read_tar(inner_archive, name.with_suffix(""), suffixes)
            else:
                yield name, file.read()


@contextmanager
def _translate_archive_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError) as error:
        raise PipelineError(f"{path} is damaged ({error}); delete it and download it again") from error
