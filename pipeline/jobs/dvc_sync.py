"""Synchronization between the store, which persists across reruns, and the outputs that DVC manages."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from pixelshot.pipeline.config.paths import ProjectPaths
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.training.record import RECORD_FILE, Record, find_corruption, read_records
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.utils.files import write_atomically

SYNCED_DIGESTS_FILE = (
    ".seen"  # The digests of all exported and imported items. DVC does not manage this file.
)


def export_trials(paths: ProjectPaths, jobs: Iterable[Job]) -> None:
    """Replace `paths.trials` with copies of the records of `jobs`."""
    with write_atomically(paths.trials) as temp_path:
        for job in jobs:
            shutil.copytree(job.directory, temp_path / job.name)
    _append_synced_digests(paths, (record.digest for record in read_records(paths.trials).values()))


def export_searches(paths: ProjectPaths, names: list[str], directory: Path) -> None:
    """Copy the outcomes and Optuna journals of the searches in `names` to `directory`."""
    for file in (file for name in names for file in (paths.store / "searches" / name).rglob("*.json")):
        destination = directory / file.relative_to(paths.store / "searches")
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, destination)
    _append_synced_digests(paths, (digest for digest, _, _ in _iterate_search_files(paths, directory)))


def import_outputs(paths: ProjectPaths) -> None:
    """Copy pulled outputs into the store, because DVC deletes them before it reruns a stage.

    Each item is imported only once, so that deleting the store still forces retraining.
    A record is imported again if its copy in the store is damaged.
    """
    records = (
        (record.digest, directory, paths.get_trial_directory(record.trial.name, record.key))
        for directory, record in read_records(paths.trials).items()
    )
    synced_digests = _read_synced_digests(paths)
    for digest, source, store_path in (*records, *_iterate_search_files(paths, paths.searches)):
        if not quarantine_damaged_record(store_path) and digest in synced_digests:
            continue
        if not (store_path.is_file() or Record.exists(store_path)):
            with write_atomically(store_path) as temp_path:
                if source.is_dir():
                    shutil.copytree(source, temp_path, copy_function=shutil.copyfile)
                else:
                    shutil.copyfile(source, temp_path)
        _append_synced_digests(paths, [digest])


def quarantine_damaged_record(directory: Path) -> bool:
    """Move `directory` aside if its record is damaged, and return whether it was moved."""
    if not ((directory / RECORD_FILE).exists() and (corruption := find_corruption(directory))):
        return False
    (quarantine_directory := directory.with_name(".damaged")).mkdir(exist_ok=True)
    destination = tempfile.mkdtemp(dir=quarantine_directory, prefix=f"{directory.name}-")
    directory.replace(destination)
    print(f"{corruption}. The record was moved to {destination}, and will be replaced", flush=True)
    return True


def _iterate_search_files(paths: ProjectPaths, directory: Path) -> Iterator[tuple[str, Path, Path]]:
    """Yield the digest, the path and the store path of each search file in `directory`."""
    for file in directory.rglob("*.json"):
        digest = fingerprints.hash_value(file.read_text(encoding="utf-8"))
        yield digest, file, paths.store / "searches" / file.relative_to(directory)


def _append_synced_digests(paths: ProjectPaths, digests: Iterable[str]) -> None:
    with (paths.outputs / SYNCED_DIGESTS_FILE).open("a") as file:
        file.writelines(f"{digest}\n" for digest in digests)


def _read_synced_digests(paths: ProjectPaths) -> set[str]:
    return (
        set((paths.outputs / SYNCED_DIGESTS_FILE).read_text().split())
        if (paths.outputs / SYNCED_DIGESTS_FILE).exists()
        else set()
    )
