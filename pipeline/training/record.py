"""The definition of a trial, and the record directory that stores its results."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel, ValidationError

from pixelshot.pipeline.datasets.episodes import Task
from pixelshot.pipeline.datasets.storage import SPLITS
from pixelshot.pipeline.errors import DamagedFileError
from pixelshot.pipeline.training import integrity
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.utils.files import read_versioned, sync_file, write_atomically
from pixelshot.pipeline.utils.validation import Name, Settings

FORMAT_VERSION = 1
RECORD_FILE = "record.json"
CURVE_FILE = "curve.csv"
SCORES_FILE = "scores.csv"
WEIGHTS_FILE = "model.safetensors"
SNAPSHOTS_FILE = "snapshots.npy"  # Written only if `train.snapshots` is positive.
SAMPLES_FILE = "samples.png"
CHECKPOINT_FILE = "checkpoint.pt"
REQUIRED_FILES = (RECORD_FILE, CURVE_FILE, SCORES_FILE, WEIGHTS_FILE)


class Trial(Settings):
    """All settings and fingerprints that a result depends on."""

    experiment: Name
    alias: Name | None = None
    """The model's name in the experiment, if it differs from the recipe's name."""
    recipe: dict[str, Any]
    """The arguments for `build`."""
    budget: int | None = None
    shots: int
    fewer_shots: list[int] = []
    """Smaller shot counts at which the same weights are also scored."""
    task: Task = Task()
    seed: int
    train: TrainingConfig
    dataset: Name
    data_fingerprint: str
    code_fingerprint: str

    @property
    def model(self) -> str:
        return self.recipe["name"]

    @property
    def name(self) -> str:
        dataset = self.dataset if self.dataset != self.experiment else None
        shots = self.shots and f"{self.shots}shot"
        parts = (self.experiment, dataset, self.alias or self.model, self.budget, shots, f"seed{self.seed}")
        return "-".join(str(part) for part in parts if part)

    @property
    def key(self) -> str:
        return fingerprints.hash_value(self.model_dump(mode="json"))


class Scores(BaseModel):
    """The scores at one shot count, in nats per dimension."""

    train_nll: float
    val_nll: float
    test_nll: float
    test_ci95: float | None  # None if the test set has a single group.
    other_test_nlls: dict[str, float] = {}  # A latent model's other bounds, by name.
    # The mean absolute change in a validation NLL when an episode gets another episode's supports.
    support_sensitivity: float | None = None


class Record(BaseModel):
    version: int = FORMAT_VERSION
    key: str  # Stored, because a new setting would change the recomputed `trial.key`.
    trial: Trial
    scores: dict[int, Scores]  # Keyed by shot count.
    data: str  # The data's origin: real, sample or demo.
    parameters: int
    is_bound: bool
    best_step: int
    train_seconds: float
    cpu_seconds: float | None = None
    commit: str
    machine: dict[str, str]
    weights_sha256: str | None = None

    @property
    def digest(self) -> str:
        """A hash that distinguishes two runs of the same trial by their training time."""
        return fingerprints.hash_value([self.key, self.train_seconds])

    @staticmethod
    def exists(directory: Path) -> bool:
        """Return whether `directory` holds a finished trial with undamaged files."""
        return (directory / RECORD_FILE).is_file() and not find_corruption(directory)

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls(**read_versioned(directory / RECORD_FILE, FORMAT_VERSION))

    def write(self, directory: Path) -> None:
        """Write record.json, which marks the trial as finished. Call this after writing the other files."""
        for name in (CURVE_FILE, SCORES_FILE, WEIGHTS_FILE, SNAPSHOTS_FILE, SAMPLES_FILE):
            if (directory / name).exists():
                sync_file(directory / name)
        with write_atomically(directory / RECORD_FILE) as temp_path:
            temp_path.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def find_record(directory: Path) -> Record | None:
    """Read only record.json. Return None if it is missing or damaged."""
    try:
        return Record.read(directory)
    except (DamagedFileError, FileNotFoundError, ValidationError):
        return None


def find_corruption(directory: Path, required_files: tuple[str, ...] = REQUIRED_FILES) -> str | None:
    """Describe the first damaged or missing file of the record in `directory`."""
    if missing_files := [name for name in required_files if not (directory / name).is_file()]:
        return f"{directory / missing_files[0]} is missing"
    paths = [directory / name for name in (*REQUIRED_FILES, SNAPSHOTS_FILE, SAMPLES_FILE)]
    statuses = {path.name: path.stat() for path in paths if path.exists()}
    versions = tuple((name, status.st_size, status.st_ctime_ns) for name, status in statuses.items())
    return _validate_files(directory, versions)


@lru_cache(maxsize=4096)
def _validate_files(directory: Path, file_versions: tuple[tuple[str, int, int], ...]) -> str | None:
    """Describe the first damaged file. `file_versions` (name, size, change time) is the cache key."""
    if (record := find_record(directory)) is None:
        return f"{directory / RECORD_FILE} is damaged: it is not a valid trial record"
    expected_means = {
        (split, shots): getattr(scores, f"{split}_nll")
        for shots, scores in record.scores.items()
        for split in SPLITS
    }
    validators: dict[str, Callable[[Path], None]] = {
        CURVE_FILE: partial(integrity.validate_curve, train_seconds=record.train_seconds),
        SCORES_FILE: partial(integrity.validate_scores, expected_means=expected_means),
        WEIGHTS_FILE: partial(integrity.validate_weights, expected_checksum=record.weights_sha256),
        SNAPSHOTS_FILE: integrity.validate_array,
        SAMPLES_FILE: integrity.validate_image,
    }
    for name, _, _ in file_versions:
        try:
            if name in validators:
                validators[name](directory / name)
        except integrity.READ_ERRORS as error:
            return f"{directory / name} is damaged: {error}"
    return None


def read_records(parent: Path) -> dict[Path, Record]:
    """Read the finished, undamaged records in the subdirectories of `parent`."""
    return {
        directory: Record.read(directory)
        for directory in sorted(parent.glob("*"))
        if Record.exists(directory)
    }


def read_curve(directory: Path) -> list[dict[str, float]]:
    points = pd.read_csv(directory / CURVE_FILE).to_dict("records")
    return [{name: value for name, value in point.items() if pd.notna(value)} for point in points]
