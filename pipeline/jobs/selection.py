"""Selection of experiments and datasets, and the reasons for skipping the others."""

import json
import os
from pathlib import Path
from typing import NamedTuple

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.datasets.sources.base import MissingDataError
from pixelshot.pipeline.datasets.storage import Dataset
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils import fingerprints

ABSENT_FILE = "absent.txt"  # Holds the skip reason. DVC requires the directory of a skipped dataset too.
INPUTS_FILE = "inputs.json"  # The fingerprints of a prepared dataset's inputs. DVC pushes it too.
POLICY_SETTINGS = {"optional", "redistributable"}  # These change no pixels, so pulled data stays valid.
UNSELECTED_FILE = "unselected"  # An empty marker for a dataset that no selected experiment uses.


class SkipReason(NamedTuple):
    """Why a dataset has no raw files to prepare."""

    message: str
    is_unselected: bool = False


def get_selected_experiments(params: Params) -> list[str]:
    """Return the experiments named in PIXELSHOT_EXPERIMENTS. An empty list selects all of them."""
    names = os.environ.get("PIXELSHOT_EXPERIMENTS", "").replace(",", " ").split()
    for name in names:
        if name not in params.sweep.experiments:
            choices = ", ".join(params.sweep.experiments)
            raise PipelineError(
                f"PIXELSHOT_EXPERIMENTS: the {params.profile} profile has no experiment {name}; "
                f"choose from {choices}"
            )
    return names


def locate_raw_files(params: Params, name: str) -> list[Path] | SkipReason:
    """Return the raw files of dataset `name`, or the reason for skipping its preparation.

    Raises:
        MissingDataError: The raw files are missing, and the dataset is either prepared from outdated
            inputs, or unprepared and required.
    """
    selected = get_selected_experiments(params)
    is_required = any(name in params.sweep.experiments[experiment].data for experiment in selected)
    is_in_figures = any(name in params.report.shown_on.get(experiment, []) for experiment in selected)
    if selected and not (is_required or is_in_figures):
        return SkipReason("No selected experiment uses it.", is_unselected=True)
    try:
        return params.prepare[name].locate_raw_files(params.root)
    except MissingDataError as error:
        if is_prepared(params, name):
            if not _matches_source(params, name):
                raise MissingDataError(
                    f"{params.paths.get_dataset_directory(name)} was not prepared with the current "
                    f"`prepare.{name}` settings and reader code, and its raw files are missing. "
                    f"Provide them, pull up-to-date data, or delete that directory.\n{error}"
                ) from error
        elif is_required or not params.prepare[name].is_skippable:
            raise
        return SkipReason(str(error))


def describe_inputs(params: Params, name: str, raw: list[Path] | SkipReason) -> dict[str, str]:
    """Return machine-independent fingerprints of a dataset's inputs. `raw` is from `locate_raw_files`."""
    if not isinstance(raw, SkipReason):
        return _describe_source(params, name) | {"raw": fingerprints.hash_files(raw)}
    return _read_recorded_inputs(params, name) or {"raw": "not needed" if raw.is_unselected else "missing"}


def _matches_source(params: Params, name: str) -> bool:
    """Return whether the prepared dataset `name` agrees with its current settings and reader code."""
    directory = params.paths.get_dataset_directory(name)
    if not (directory / INPUTS_FILE).exists():  # Release 0.1.0 recorded no inputs, so only the size is known.
        return getattr(params.prepare[name], "size", None) in (None, Dataset.open(directory).shape[-1])
    recorded = _read_recorded_inputs(params, name)
    return recorded == recorded | _describe_source(params, name)


def _describe_source(params: Params, name: str) -> dict[str, str]:
    source = params.prepare[name]
    return {
        "code": fingerprints.hash_code(type(source).__module__),
        "settings": fingerprints.hash_value(source.model_dump(mode="json", exclude=POLICY_SETTINGS)),
    }


def _read_recorded_inputs(params: Params, name: str) -> dict[str, str]:
    """Return an empty dictionary if the file is missing or damaged."""
    try:
        return json.loads((params.paths.get_dataset_directory(name) / INPUTS_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return {}


def is_prepared(params: Params, name: str) -> bool:
    directory = params.paths.get_dataset_directory(name)
    return directory.is_dir() and not (directory / ABSENT_FILE).exists()


def get_skip_reasons(params: Params) -> dict[str, str]:
    """Return the reason for skipping each skipped experiment, by experiment name."""
    reasons, selected = {}, get_selected_experiments(params)
    for name, experiment in params.sweep.experiments.items():
        if selected and name not in selected:
            reasons[name] = "it was not selected."
        elif absent_datasets := [
            dataset_name
            for dataset_name in experiment.data
            if (params.paths.get_dataset_directory(dataset_name) / ABSENT_FILE).exists()
        ]:
            is_unselected = (
                params.paths.get_dataset_directory(absent_datasets[0]) / UNSELECTED_FILE
            ).exists()
            status = "not prepared" if is_unselected else "not found"
            reasons[name] = f"the raw files for {' and '.join(absent_datasets)} were {status}."
    return reasons


def get_selected_searches(params: Params) -> list[str]:
    """Return the names of the searches whose experiments are not skipped."""
    reasons = get_skip_reasons(params)
    return [name for name, search in params.sweep.searches.items() if search.experiment not in reasons]
