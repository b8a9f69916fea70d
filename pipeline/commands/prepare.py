"""The prepare command: convert raw files into a prepared dataset."""

import json

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.datasets.storage import METADATA_FILE, Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.jobs.selection import (
    ABSENT_FILE,
    INPUTS_FILE,
    UNSELECTED_FILE,
    SkipReason,
    describe_inputs,
    is_prepared,
    locate_raw_files,
)
from pixelshot.pipeline.utils.locks import acquire_lock

MAX_LISTED_FILES = 20


def prepare_data(params: Params, name: str) -> None:
    """Prepare the dataset `name`, or record the reason for skipping it."""
    if name not in params.prepare:
        raise PipelineError(
            f"{name} is not an entry under `prepare`; choose from {', '.join(params.prepare)}"
        )
    directory, raw = params.paths.get_dataset_directory(name), locate_raw_files(params, name)
    if isinstance(raw, SkipReason):
        if is_prepared(params, name):
            print(f"Keeping the prepared {name} ({Dataset.open(directory).metadata.origin} data).")
        else:
            print(f"Skipping {name}. {raw.message}")
            directory.mkdir(parents=True, exist_ok=True)
            (directory / ABSENT_FILE).write_text(f"{raw.message}\n", encoding="utf-8")
            if raw.is_unselected:
                (directory / UNSELECTED_FILE).touch()
            else:
                (directory / UNSELECTED_FILE).unlink(missing_ok=True)
        return
    with acquire_lock(params.paths.get_lock_path(f"prepare-{name}"), f"preparing {name}"):
        inputs = describe_inputs(params, name, raw)
        metadata = params.prepare[name].prepare_dataset(params.root, directory).metadata
        (directory / INPUTS_FILE).write_text(json.dumps(inputs, indent=2) + "\n")
    counts = ", ".join(f"{label.replace('_', ' ')}: {count:,}" for label, count in metadata.counts.items())
    print(f"Prepared {name} ({metadata.origin} data). {counts.capitalize()}")
    if metadata.damaged:
        print(f"Skipped these damaged or missing files; the full list is in {directory / METADATA_FILE}:")
        print(*(f"  {file}" for file in metadata.damaged[:MAX_LISTED_FILES]), sep="\n")
