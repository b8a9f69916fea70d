"""The base class of synthetic data sources."""

from abc import abstractmethod
from pathlib import Path

from pixelshot.pipeline.datasets.sources.base import Source
from pixelshot.pipeline.datasets.storage import DatasetMetadata
from pixelshot.pipeline.utils.validation import Natural


class SyntheticSource(Source):
    """A mixin that generates raw files. List it before the real reader among a class's bases."""

    seed: Natural = 0

    @abstractmethod
    def write_raw_files(self, directory: Path) -> list[Path]:
        """Write the raw files into `directory`, which must exist, and return their paths."""

    @abstractmethod
    def describe_dataset(self) -> str: ...

    def locate_raw_files(self, root: Path) -> list[Path]:
        return []

    def build_splits(self, raw_paths: list[Path], directory: Path) -> DatasetMetadata:
        (directory / "raw").mkdir(parents=True)
        metadata = self.convert_raw_files(self.write_raw_files(directory / "raw"), directory)
        metadata.origin, metadata.description = "demo", self.describe_dataset()
        return metadata
