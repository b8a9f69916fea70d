"""Validating and writing output files. Commands validate every path before they write the first file."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image
from torch import Tensor

from pixelshot.pipeline.apply.inputs import AnyPath, Inputs
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.imaging.readers import Reader
from pixelshot.pipeline.utils.files import write_atomically


def validate_outputs(output_paths: Iterable[Path], input_paths: Iterable[Path], overwrite: bool) -> None:
    """Reject outputs that are unwritable, or that collide with an input or with each other.

    Any other existing file is rejected unless `overwrite` is true.
    """
    input_by_id = {_get_file_id(path): path for path in input_paths}
    output_keys: set[str] = set()
    for path in output_paths:
        resolved_path = path.resolve()
        key = str(resolved_path).casefold()  # Many file systems are case-insensitive.
        if key in output_keys:
            raise PipelineError(f"two outputs have the path {path}; rename an image or choose another path")
        output_keys.add(key)
        if resolved_path.exists():
            if _get_file_id(resolved_path) in input_by_id:
                raise PipelineError(f"output {path} is one of the inputs; choose another path")
            if not resolved_path.is_file():
                raise PipelineError(f"output {path} exists and is not a regular file; choose another path")
            if not overwrite:
                raise PipelineError(f"output {path} exists; choose another path or pass --overwrite")
        parents = [parent for parent in resolved_path.parents if parent.exists()]
        if not (parents[0].is_dir() and os.access(parents[0], os.W_OK)):
            raise PipelineError(f"output {path} cannot be written: {parents[0]} is not a writable directory")
        if path.suffix.lower() == ".png" and (parent_ids := input_by_id.keys() & map(_get_file_id, parents)):
            raise PipelineError(
                f"output {path} is inside input directory {input_by_id[parent_ids.pop()]}; "
                "choose another path"
            )


def has_file_suffix(directory: AnyPath) -> bool:
    """Return whether `directory` is probably a file name: true for `sheet.pdf`, false for `heat-0.8`."""
    return (
        bool(re.fullmatch(r"\.[a-z]\w{1,3}", Path(directory).suffix.lower())) and not Path(directory).is_dir()
    )


def derive_output_paths(
    files: Sequence[Path], directory: AnyPath | None, *subdirectories: str
) -> dict[Path, Path]:
    """Map each of `files` to a PNG path under `directory`.

    To stay distinct, outputs keep each file's suffix and its path relative to the files' common parent.
    """
    if directory is None or not files:
        return {}
    if has_file_suffix(directory):
        raise PipelineError(f"{directory} has a file suffix; expected a directory, for one PNG per image")
    absolute_paths = {file: Path(os.path.abspath(file)) for file in files}  # noqa: PTH100 (keeps symlinks)
    common_parent = os.path.commonpath([path.parent for path in absolute_paths.values()])
    return {
        file: Path(
            directory,
            *subdirectories,
            f"{path.relative_to(common_parent)}{'' if file.suffix == '.png' else '.png'}",
        )
        for file, path in absolute_paths.items()
    }


class PreprocessedWriter:
    """Writes preprocessed images to one subdirectory per role. Does nothing if `directory` is None."""

    def __init__(self, inputs: Inputs, directory: AnyPath | None, **files_by_role: Sequence[Path]) -> None:
        self.reader, self.files_by_role = inputs.reader, files_by_role
        self.paths_by_role = {
            role: derive_output_paths(files, directory, role) for role, files in files_by_role.items()
        }
        self.paths = [path for path_by_file in self.paths_by_role.values() for path in path_by_file.values()]

    def write(self, **images_by_role: Tensor) -> None:
        for role, path_by_file in self.paths_by_role.items():
            if path_by_file:
                paths = [path_by_file[file] for file in self.files_by_role[role]]
                write_images(self.reader, images_by_role[role], paths)


def write_images(reader: Reader, images: Tensor, paths: Sequence[Path]) -> None:
    for pixels, path in zip(images.cpu().numpy(), paths, strict=True):
        with write_atomically(path) as temp_path:
            reader.write(pixels, temp_path)


def write_figure(figure: Image.Image, path: Path) -> None:
    with write_atomically(path) as temp_path:
        figure.save(temp_path, "PNG")


def _get_file_id(path: Path) -> tuple[int, int]:
    """Return the device and inode numbers, which all links to a file share."""
    stat_result = path.stat()
    return stat_result.st_dev, stat_result.st_ino
