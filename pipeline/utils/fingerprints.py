"""Short hashes of the inputs of a result: settings, source code and raw files."""

import ast
import hashlib
import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import decode_source, find_spec, resolve_name
from itertools import accumulate
from pathlib import Path

from pixelshot.pipeline.utils.files import walk_files

INTERNAL_PACKAGES = ("pixelshot.models", "pixelshot.pipeline")
# Adding a catalog entry changes no result: a trial key covers its model's module and resolved settings.
EXCLUDED_MODULES = {"pixelshot.models.catalog"}


def hash_value(value: object) -> str:
    """Hash a JSON-serializable value, independently of the order of dictionary keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def hash_files(paths: Iterable[Path]) -> str:
    """Hash contents and relative names only, so that a copy on another machine has the same fingerprint."""
    return hash_value([_get_content_hash(path.resolve()) for path in paths])


def _get_content_hash(path: Path) -> str:
    """Return the SHA-256 of the files at `path`, cached by file metadata because raw data can be large."""
    import pooch  # The trainer imports this module, and needs neither library.
    from tqdm import tqdm

    metadata_digest = hashlib.sha256()
    for _, file in _list_files(path):
        stat_result = file.stat()
        metadata = (
            str(file),
            stat_result.st_ino,
            stat_result.st_size,
            stat_result.st_mtime_ns,
            stat_result.st_ctime_ns,
        )
        metadata_digest.update(repr(metadata).encode())
    cache_file = Path(pooch.os_cache("pixelshot"), "hashes", metadata_digest.hexdigest())
    with suppress(OSError, ValueError):
        return json.loads(cache_file.read_bytes())

    content_digest = hashlib.sha256()
    files = tqdm(_list_files(path), f"Hashing {path.name}", unit=" files", delay=1, leave=False, disable=None)
    for name, file in files:
        content_digest.update(repr(name).encode())
        if file.is_file() and os.access(file, os.R_OK):  # Dataset sources report unreadable files.
            with file.open("rb") as stream:
                content_digest.update(hashlib.file_digest(stream, "sha256").digest())
    with suppress(OSError):  # Without a writable cache, the next run hashes the contents again.
        cache_file.parent.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(json.dumps(content_digest.hexdigest()))  # Truncated JSON is a cache miss.
    return content_digest.hexdigest()


def _list_files(path: Path) -> Iterable[tuple[str, Path]]:
    """Return the name relative to `path`, and the full path, of each file."""
    return ((str(name), path / name) for name in walk_files(path)) if path.is_dir() else [("", path)]


def hash_code(*modules: str) -> str:
    """Hash these modules and their transitive imports, ignoring comments, docstrings and formatting."""
    return hash_value({module: _normalize_source(module) for module in find_imported_modules(*modules)})


@cache
def _normalize_source(module: str) -> str:
    """Return the source of `module` without comments or docstrings, identically on Python 3.12 and 3.14."""
    return ast.unparse(_DocstringRemover().visit(ast.parse(_read_source(module))))


class _DocstringRemover(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


def get_source_commit() -> str:
    """Return the git commit of the running code, with the suffix `-dirty` if it has uncommitted changes."""

    def run_git(*arguments: str) -> str:
        command = ["git", "-C", str(Path(__file__).parents[1]), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        # Fails for an installed copy inside an unrelated repository.
        run_git("ls-files", "--error-unmatch", "__init__.py")
        changes = run_git("status", "--porcelain", "--", ".", "../models")
        return run_git("rev-parse", "--short=12", "HEAD") + ("-dirty" if changes else "")
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def find_imported_modules(*modules: str) -> set[str]:
    """Return `modules` and their transitive imports, apart from third-party libraries."""
    for module in modules:  # A user's model may have no file, such as one defined in __main__.
        if module.startswith("pixelshot.") and not find_source_file(module):
            raise ModuleNotFoundError(f"cannot fingerprint {module}: it has no source file", name=module)
    visited: set[str] = set()
    pending = {name for module in modules for name in _list_with_parents(module) if find_source_file(name)}
    while pending:
        module = pending.pop()
        visited.add(module)
        pending |= _find_direct_imports(module) - visited - EXCLUDED_MODULES
    return visited


def is_internal(module: str) -> bool:
    return _get_top_level_package(module) in INTERNAL_PACKAGES


def find_package_path(module: str) -> Path | None:
    """Return the path of the top-level package of `module` without importing it, which can take seconds."""
    spec = find_spec(_get_top_level_package(module)) if _get_top_level_package(module) != "__main__" else None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def is_library(package_path: Path) -> bool:
    return package_path.parent.name in ("site-packages", "dist-packages")


@cache
def find_source_file(module: str) -> Path | None:
    if (package_path := find_package_path(module)) is None:
        return None
    path = package_path.joinpath(*module.split(".")[_get_top_level_package(module).count(".") + 1 :])
    files = (path / "__init__.py", path.with_suffix(".py"))
    return next((file for file in files if file.is_file()), None)


@cache
def _find_direct_imports(module: str) -> set[str]:
    names = {parent for name in _iterate_imported_names(module) for parent in _list_with_parents(name)}
    return {name for name in names if _is_fingerprinted(name, module) and find_source_file(name)}


def _is_fingerprinted(name: str, importer: str) -> bool:
    """Return whether module `name` is part of the fingerprint of `importer`.

    Third-party libraries are excluded, except the one that contains a custom model.
    """
    if is_internal(name) or is_internal(importer):
        return is_internal(name)
    imported_path, importer_path = find_package_path(name), find_package_path(importer)
    if imported_path is None or importer_path is None:
        return False
    return imported_path == importer_path or (
        imported_path.parent == importer_path.parent and not is_library(importer_path)
    )


def _iterate_imported_names(module: str) -> Iterator[str]:
    is_package = Path(str(find_source_file(module))).name == "__init__.py"
    package = module if is_package else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(_read_source(module))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _list_with_parents(module: str) -> list[str]:
    """Return `module` and its parent packages, which importing it also executes."""
    return [name for name in accumulate(module.split("."), "{}.{}".format) if name != "pixelshot"]


def _get_top_level_package(module: str) -> str:
    return ".".join(module.split(".")[: 2 if module.startswith("pixelshot.") else 1])


@cache
def _read_source(module: str) -> str:
    file = find_source_file(module)
    assert file, f"{module} has no source file"
    return decode_source(file.read_bytes())
