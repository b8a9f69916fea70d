"""Reading and validating params.yaml."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import yaml
from joblib import cpu_count
from pydantic import ValidationError

from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.imports import add_import_path
from pixelshot.pipeline.utils.validation import format_errors


def load_params(path: Path, *, check_models: bool = True) -> Params:
    """Parse and validate a params.yaml file, and report all its errors in one PipelineError.

    `check_models` also calls `validate_models`, which takes about a second.
    """
    try:
        params = Params.model_validate(parse_yaml(path.read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise PipelineError(f"cannot read {path}: {error}") from error
    except ValidationError as error:
        raise _build_error(path, format_errors(error)) from None
    root = (path.parent / params.root).resolve()
    add_import_path(root)
    if errors := [
        *_find_consistency_errors(params, path),
        *(_find_model_errors(params) if check_models else ()),
    ]:
        raise _build_error(path, errors)
    return params.model_copy(update={"root": root})


def validate_models(params: Params, path: Path) -> None:
    """Build every model of `params` to validate its settings. `path` is used in the error message."""
    if errors := list(_find_model_errors(params)):
        raise _build_error(path, errors)


def parse_yaml(document: str | bytes) -> Any:
    """Parse YAML as DVC does: 1e-3 is a number, and a duplicate key raises yaml.YAMLError."""
    return yaml.load(document, _UniqueKeyLoader)


def _build_error(path: Path, errors: Iterable[str]) -> PipelineError:
    return PipelineError("\n  ".join([f"invalid configuration in {path}:", *dict.fromkeys(errors)]))


def _find_consistency_errors(params: Params, path: Path) -> Iterator[str]:
    """Yield the errors that involve several keys, the file's location or the machine."""
    if params.root != Path() and params.profile != (directory := path.resolve().parent.name):
        yield (
            f"profile: must equal the directory name {directory!r}, not {params.profile!r}, "
            "so that it cannot overwrite another profile's outputs"
        )
    if params.sweep.cluster and not params.sweep.cluster.storage:
        yield (
            "sweep.cluster.storage: required for a cluster; set it to a shared mount or a bucket, "
            "such as s3://my-bucket/pixelshot"
        )
    if params.sweep.cpus_per_trial > cpu_count() and not params.sweep.cluster:
        yield (
            f"sweep.cpus_per_trial: must be at most this machine's CPU count, {cpu_count()}, "
            f"not {params.sweep.cpus_per_trial}"
        )
    for key in ("without_images", "shown_on", "notes"):
        for name in getattr(params.report, key):
            if name not in params.sweep.experiments:
                choices = ", ".join(params.sweep.experiments)
                yield f"report.{key}: unknown experiment {name}; choose from {choices}"
    for name, dataset_names in params.report.shown_on.items():
        for dataset_name in set(dataset_names) - params.prepare.keys():
            yield f"report.shown_on.{name}: {dataset_name} is not an entry under `prepare`"
    for name, experiment in params.sweep.experiments.items():
        for dataset_name in experiment.data:
            if dataset_name not in params.prepare:
                yield f"sweep.experiments.{name}.data: {dataset_name} is not an entry under `prepare`"


def _find_model_errors(params: Params) -> Iterator[str]:
    sweep, errors = params.sweep, list[str]()
    for name, experiment in sweep.experiments.items():
        errors += experiment.find_errors(f"sweep.experiments.{name}.models.{{}}")
    for name, search in sweep.searches.items():
        errors += search.find_errors(sweep.experiments, f"sweep.searches.{name}")
    yield from errors
    if params.report.weights and not errors:  # Listing the trials builds the models.
        for name in sorted(set(params.report.weights) - set(sweep.list_trial_names())):
            yield f"report.weights: unknown trial {name}"


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen_keys = set()
        for key, _ in node.value:
            if str(key.value) in seen_keys:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
            seen_keys.add(str(key.value))
        return node


# DVC reads and writes YAML 1.2, in which 1e-3 is a number.
_UniqueKeyLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
