"""Updates a report's figures/ directory. Files that the manifest does not list are preserved."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.config.provenance import is_redistributable
from pixelshot.pipeline.report.data.archive import FigureInfo, Manifest
from pixelshot.pipeline.training.integrity import compute_checksum
from pixelshot.pipeline.training.record import Record
from pixelshot.pipeline.utils.files import copy_file


def may_publish_images(params: Params, experiment_name: str, dataset_names: Iterable[str]) -> bool:
    """Return whether `dataset_names`, or the experiment's `report.shown_on` if set, are redistributable."""
    shown_names = params.report.shown_on.get(experiment_name, dataset_names)
    return all(is_redistributable(params.paths, params.tracking, name) for name in shown_names)


def find_valid_figures(
    params: Params, previous: Manifest, records: Iterable[Record]
) -> dict[str, list[FigureInfo]]:
    """Return, by experiment, the figures in `previous` that come from `records` and that `params` allows."""
    dataset_names = {record.digest: record.trial.dataset for record in records}

    def is_valid(experiment_name: str, figure: FigureInfo) -> bool:
        return (
            (params.paths.figures / figure.file).is_file()
            and experiment_name not in params.report.without_images
            and figure.shown_on == params.report.shown_on.get(experiment_name, [])
            and set(figure.digests) <= dataset_names.keys()
            and may_publish_images(params, experiment_name, (dataset_names[key] for key in figure.digests))
        )

    return {
        name: [figure for figure in figures if is_valid(name, figure)]
        for name, figures in previous.pictures.items()
    }


def update_figures(
    params: Params, previous: Manifest, current: Manifest, public_directory: Path, private_directory: Path
) -> None:
    """Install the staged figures. Outdated figures generated from weights are moved to a backup."""
    previous_sources, current_sources = _index_sources(previous), _index_sources(current)
    private_names = [path.name for path in private_directory.iterdir()]
    for name in {*previous_sources, *current_sources, *private_names}:
        is_unchanged = name in current_sources and current_sources[name] == previous_sources.get(name)
        if not is_unchanged and (path := params.paths.figures / name).is_file():
            backup_name = f"{path.stem}-{compute_checksum(path)[:8]}{path.suffix}"
            _copy_private_figure(params, path, f"superseded/{backup_name}")
            path.unlink()
    for name in set(previous.charts) - set(current.charts):  # Charts can be regenerated from the archive.
        (params.paths.figures / name).unlink(missing_ok=True)
    for path in public_directory.iterdir():
        copy_file(path, params.paths.figures / path.name)
    for name in private_names:
        _copy_private_figure(params, private_directory / name, name)


def stage_figures(params: Params, figures: list[FigureInfo], staging_directory: Path) -> None:
    for figure in figures:
        shutil.copyfile(params.paths.figures / figure.file, staging_directory / figure.file)


def _index_sources(manifest: Manifest) -> dict[str, tuple[list[str], list[str]]]:
    """Map each figure's file name to its record digests and `shown_on` datasets."""
    return {
        figure.file: (figure.digests, figure.shown_on)
        for figures in manifest.pictures.values()
        for figure in figures
    }


def _copy_private_figure(params: Params, source: Path, relative_path: str) -> None:
    params.paths.private_figures.mkdir(parents=True, exist_ok=True)
    # The project's .gitignore may omit runs/.
    (params.paths.private_figures / ".gitignore").write_text("*\n")
    copy_file(source, params.paths.private_figures / relative_path)
