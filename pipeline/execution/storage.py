"""Storage that a cluster's nodes share (a mount or a bucket), since they cannot read the project directory.

sets/<hash>.zip                    A prepared dataset: uploaded once, and downloaded once per node.
trials/<name>-<key>/checkpoint.pt  The latest checkpoint, from which any node can resume the trial.
trials/<name>-<key>/record.zip     A finished trial's record, until the driver collects it.
"""

import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pooch
from filelock import FileLock
from pyarrow import fs

from pixelshot.pipeline.datasets.storage import METADATA_FILE
from pixelshot.pipeline.errors import DamagedCheckpointError, PipelineError
from pixelshot.pipeline.jobs.job import Job
from pixelshot.pipeline.training.loop import CurvePoint
from pixelshot.pipeline.training.record import CHECKPOINT_FILE
from pixelshot.pipeline.training.trial import ProgressCallback
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.utils.files import sync_file, walk_files, write_atomically

RECORD_ARCHIVE = "record.zip"
DAMAGED_ARCHIVE_ERRORS = (EOFError, ValueError, zipfile.BadZipFile)


@dataclass(frozen=True)
class SharedStorage:
    location: str  # An absolute path, or a URI.

    @classmethod
    def from_location(cls, location: str, root: Path) -> "SharedStorage":
        return cls(location if "://" in location else str(root / Path(location).expanduser()))

    def upload_dataset(self, job: Job) -> None:
        if not self.has_file(get_dataset_key(job)):
            self._upload_directory(job.dataset_directory, get_dataset_key(job))

    def run_job(
        self, job: Job, dataset_key: str, use_gpu: bool, on_progress: ProgressCallback
    ) -> list[CurvePoint]:
        """On a worker, run `job` in a temporary directory, and upload its checkpoints and its record."""
        with tempfile.TemporaryDirectory(prefix="pixelshot-") as temp_directory:
            local_job = replace(
                job,
                dataset_directory=self._fetch_dataset(dataset_key),
                directory=Path(temp_directory, "trial"),
            )
            local_job.directory.mkdir()
            checkpoint = local_job.directory / CHECKPOINT_FILE
            checkpoint_key = f"{_get_trial_prefix(job)}/{CHECKPOINT_FILE}"
            if self.has_file(checkpoint_key):
                self._download_file(checkpoint_key, checkpoint)

            def upload_and_report(curve: list[CurvePoint]) -> None:
                if checkpoint.exists() and not (last_upload.exists() and last_upload.samefile(checkpoint)):
                    self.upload_file(checkpoint, checkpoint_key)
                    last_upload.unlink(missing_ok=True)
                    last_upload.hardlink_to(checkpoint)  # Each checkpoint is written to a new inode.
                on_progress(curve)

            last_upload = Path(temp_directory, "uploaded")
            try:
                curve = local_job.run(use_gpu, upload_and_report)
            except DamagedCheckpointError:
                self.delete_trial(job)
                raise
            if job.writes_record:
                self._upload_directory(local_job.directory, f"{_get_trial_prefix(job)}/{RECORD_ARCHIVE}")
            return curve

    def collect_record(self, job: Job) -> None:
        """On the driver, move a finished trial's record into `job.directory`."""
        if self.has_file(record_key := f"{_get_trial_prefix(job)}/{RECORD_ARCHIVE}"):
            try:
                self._download_directory(record_key, job.directory)
            except DAMAGED_ARCHIVE_ERRORS:
                # The next run regenerates the record from the checkpoint.
                self._filesystem.delete_file(self._resolve_key(record_key))
            else:
                self.delete_trial(job)

    def delete_trial(self, job: Job) -> None:
        with suppress(FileNotFoundError):
            self._filesystem.delete_dir(self._resolve_key(_get_trial_prefix(job)))

    def has_file(self, key: str) -> bool:
        return self._filesystem.get_file_info(self._resolve_key(key)).is_file

    def upload_file(self, file: Path, key: str) -> None:
        """Upload `file` to `key` atomically."""
        path = self._resolve_key(key)
        partial_path = f"{path}.{uuid.uuid4().hex}.part"
        self._filesystem.create_dir(path.rpartition("/")[0])
        try:
            with (
                file.open("rb") as source,
                self._filesystem.open_output_stream(partial_path, compression=None) as target,
            ):
                shutil.copyfileobj(source, target)
            if isinstance(self._filesystem, fs.LocalFileSystem):
                sync_file(Path(partial_path))
            self._filesystem.move(partial_path, path)
        finally:
            with suppress(OSError):
                self._filesystem.delete_file(partial_path)

    def check_writable(self) -> None:
        """Raise OSError or ValueError if the storage is not writable."""
        with self.create_probe_file():
            pass

    @contextmanager
    def create_probe_file(self) -> Iterator[str]:
        """Upload an empty file and yield its key. The file is deleted on exit."""
        with tempfile.NamedTemporaryFile() as empty_file:
            self.upload_file(Path(empty_file.name), key := f"probe-{uuid.uuid4().hex}")
        try:
            yield key
        finally:
            self._filesystem.delete_file(self._resolve_key(key))

    def _fetch_dataset(self, dataset_key: str) -> Path:
        """Return the dataset's directory in this node's cache, downloading it if necessary."""
        directory = Path(pooch.os_cache("pixelshot"), dataset_key).with_suffix("")
        with FileLock(directory.with_suffix(".lock")):
            if not directory.exists():
                try:
                    self._download_directory(dataset_key, directory)
                except DAMAGED_ARCHIVE_ERRORS as error:
                    raise PipelineError(f"{dataset_key} in {self.location} is damaged; delete it") from error
        return directory

    def _download_file(self, key: str, file: Path) -> None:
        with self._filesystem.open_input_file(self._resolve_key(key)) as source, file.open("wb") as target:
            shutil.copyfileobj(source, target)

    def _upload_directory(self, directory: Path, key: str) -> None:
        """Upload `directory` as one zip file, so that the upload is atomic."""
        with tempfile.TemporaryDirectory(dir=directory.parent, prefix=".") as temp_directory:
            with zipfile.ZipFile(archive_path := Path(temp_directory, "packed.zip"), "w") as archive:
                for relative_path in walk_files(directory):
                    archive.write(directory / relative_path, relative_path)
            self.upload_file(archive_path, key)

    def _download_directory(self, key: str, directory: Path) -> None:
        with (
            write_atomically(directory) as temp_path,
            self._filesystem.open_input_file(self._resolve_key(key)) as source,
        ):
            zipfile.ZipFile(source).extractall(temp_path)
            for relative_path in walk_files(temp_path):
                sync_file(temp_path / relative_path)

    def _resolve_key(self, key: str) -> str:
        return f"{self._filesystem_and_root[1].rstrip('/')}/{key}"

    @property
    def _filesystem(self) -> fs.FileSystem:
        return self._filesystem_and_root[0]

    @cached_property
    def _filesystem_and_root(self) -> tuple[fs.FileSystem, str]:
        return fs.FileSystem.from_uri(self.location)


def get_dataset_key(job: Job) -> str:
    metadata = (job.dataset_directory / METADATA_FILE).read_text(encoding="utf-8")
    return f"sets/{fingerprints.hash_value(metadata)}.zip"


def _get_trial_prefix(job: Job) -> str:
    return f"trials/{job.directory.name}"
