"""The current origin and redistribution terms of prepared datasets."""

from pixelshot.pipeline.config.paths import ProjectPaths
from pixelshot.pipeline.config.runtime import TrackingConfig
from pixelshot.pipeline.datasets.storage import METADATA_FILE, DatasetMetadata
from pixelshot.pipeline.training.record import Trial


def find_dataset_metadata(paths: ProjectPaths, trial: Trial) -> DatasetMetadata | None:
    """Return the metadata of the trial's dataset, if it is prepared and matches `data_fingerprint`."""
    metadata = _find_metadata(paths, trial.dataset)
    return metadata if metadata and metadata.fingerprint == trial.data_fingerprint else None


def is_redistributable(paths: ProjectPaths, config: TrackingConfig, dataset_name: str) -> bool:
    """Both params.yaml and the dataset's metadata must allow it, because either can be out of date."""
    metadata = _find_metadata(paths, dataset_name)
    return dataset_name in config.public_datasets and (metadata is None or metadata.redistributable)


def may_upload_samples(paths: ProjectPaths, config: TrackingConfig, trial: Trial) -> bool:
    """Return whether a tracking server may receive the trial's samples.png, which shows validation images."""
    return (
        trial.experiment in config.public_experiments
        and find_dataset_metadata(paths, trial) is not None
        and is_redistributable(paths, config, trial.dataset)
    )


def _find_metadata(paths: ProjectPaths, dataset_name: str) -> DatasetMetadata | None:
    directory = paths.get_dataset_directory(dataset_name)
    return DatasetMetadata.read(directory) if (directory / METADATA_FILE).is_file() else None
