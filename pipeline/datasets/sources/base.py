"""The base classes of data sources, with the lookup and download of raw files."""

import os
from abc import abstractmethod
from pathlib import Path

import pooch

from pixelshot.pipeline.datasets.storage import Dataset, DatasetMetadata
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.files import write_atomically
from pixelshot.pipeline.utils.validation import Settings


class MissingDataError(PipelineError):
    """The raw files of a dataset were not found, and could not be downloaded."""


class Source(Settings):
    """One entry under `prepare` in params.yaml."""

    optional: bool = False
    """If the raw files are missing, skip the experiments that need them and list those in the report."""
    redistributable: bool = True
    """If false, figures that show these images are not written to reports/ or to a tracking server."""

    @abstractmethod
    def locate_raw_files(self, root: Path) -> list[Path]:
        """Return the raw files or directories, downloading them if needed. `root` is the project root."""

    @abstractmethod
    def convert_raw_files(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        """Convert `raw_paths` into the `train`, `val` and `test` splits in `directory`."""

    def build_splits(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        """Write the splits to `directory`. A synthetic source overrides this to generate raw files first."""
        return self.convert_raw_files(raw_paths, directory)

    @property
    def is_skippable(self) -> bool:
        return self.optional

    def prepare_dataset(self, root: Path, directory: Path) -> Dataset:
        """Replace `directory` atomically with the prepared dataset. `root` is the project root."""
        raw_paths = self.locate_raw_files(root)
        with write_atomically(directory) as temp_path:
            metadata = self.build_splits(raw_paths, temp_path)
            metadata.redistributable = self.redistributable
            Dataset.finalize(temp_path, metadata)
        return Dataset.open(directory)


class ExternalSource(Source):
    """A published dataset whose raw files are on disk or can be downloaded."""

    path: Path | None = None
    """The directory of the raw files. If it is set, nothing is downloaded."""

    @property
    def is_skippable(self) -> bool:
        """False if `path` is set, because an explicit path without data is a configuration error."""
        return self.optional and self.path is None

    def get_data_directory(self, root: Path) -> Path:
        return root / Path(self.path or os.environ.get("PIXELSHOT_DATA") or "data").expanduser()

    def find_raw_path(self, root: Path, name_prefixes: tuple[str, ...], *names: str) -> Path | None:
        """Return the first of `names` that exists, or None.

        Subdirectories whose names start with one of `name_prefixes` are searched before the data directory.
        """
        data_directory = self.get_data_directory(root)
        if data_directory.is_file() and data_directory.name in names:
            return data_directory
        subdirectories = [
            path for path in sorted(data_directory.glob("*")) if path.name.lower().startswith(name_prefixes)
        ]
        candidates = (directory / name for directory in [*subdirectories, data_directory] for name in names)
        return next((path for path in candidates if path.exists()), None)

    def download_raw_file(self, root: Path, url: str, md5: str, subdirectory: str) -> Path:
        if self.path:
            raise MissingDataError(
                f"{self.get_data_directory(root)} contains neither {url.rpartition('/')[2]} nor its "
                f"extracted contents.\nSave {url} there, or remove `path` to download it automatically."
            )
        return download_file(url, md5, self.get_data_directory(root) / subdirectory)


def download_file(url: str, md5: str, directory: Path) -> Path:
    """Download `url` into `directory`. The file is created only if its checksum matches `md5`."""
    name = url.rpartition("/")[2]
    try:
        return Path(pooch.retrieve(url, f"md5:{md5}", name, directory, progressbar=True))
    except (OSError, ValueError) as error:
        raise MissingDataError(
            f"{name} is not in {directory}, and could not be downloaded.\n"
            f"Save {url} there, or set PIXELSHOT_DATA to the directory that contains it.\n"
            f"Download error: {error}"
        ) from error
