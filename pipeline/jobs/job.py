"""A job: a trial, with its input and output paths and its GPU request."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pixelshot.models.catalog import get_module_name
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import DamagedCheckpointError, PipelineError
from pixelshot.pipeline.training.loop import CurvePoint
from pixelshot.pipeline.training.record import CHECKPOINT_FILE, Record, Trial, read_curve
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.training.trial import ProgressCallback, run_trial, train_trial
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.utils.imports import add_import_path
from pixelshot.pipeline.utils.locks import acquire_lock


@dataclass(frozen=True)
class Job:
    name: str
    trial: Trial
    root: Path  # The import path of custom models.
    dataset_directory: Path
    directory: Path
    commit: str
    gpus: float | None  # None requests one GPU if any is available.
    writes_record: bool = True  # False in a search: no test evaluation and no record.

    @property
    def train(self) -> TrainingConfig:
        return self.trial.train

    @property
    def is_finished(self) -> bool:
        return Record.exists(self.directory)

    def run(self, use_gpu: bool, on_progress: ProgressCallback) -> list[CurvePoint]:
        """Run or resume the trial, unless it is finished, and return its complete training curve."""
        add_import_path(self.root)
        with acquire_lock(self.directory.with_name(".locks") / self.directory.name, "training this trial"):
            if self.is_finished:
                return read_curve(self.directory)
            try:
                return self._train_model(self._open_verified_dataset(), use_gpu, on_progress)
            except DamagedCheckpointError as error:
                (self.directory / CHECKPOINT_FILE).unlink()
                raise DamagedCheckpointError("the checkpoint was damaged and has been deleted") from error

    def _train_model(
        self, dataset: Dataset, use_gpu: bool, on_progress: ProgressCallback
    ) -> list[CurvePoint]:
        if not self.writes_record:
            return train_trial(self.trial, dataset, self.directory, use_gpu, on_progress)[1].curve
        run_trial(
            self.trial, dataset, self.directory, commit=self.commit, use_gpu=use_gpu, on_progress=on_progress
        )
        return read_curve(self.directory)

    def _open_verified_dataset(self) -> Dataset:
        """Open the dataset, after verifying that the code and the data still match the trial key."""
        if (fingerprint := hash_training_code(self.trial.model)) != self.trial.code_fingerprint:
            raise PipelineError(
                "the training or model code changed after the sweep started: its fingerprint is "
                f"{fingerprint}, not {self.trial.code_fingerprint}"
            )
        dataset = Dataset.open(self.dataset_directory)
        if dataset.metadata.fingerprint != self.trial.data_fingerprint:
            raise PipelineError(f"dataset {self.trial.dataset} changed after the sweep started")
        return dataset


@cache
def hash_training_code(model: str) -> str:
    """Hash the training code and the code of `model`, excluding all other models."""
    return fingerprints.hash_code("pixelshot.pipeline.training.trial", get_module_name(model))
