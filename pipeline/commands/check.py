"""The check command: resolve its argument to a model."""

from pathlib import Path

import torch
import yaml

from pixelshot.models.base import DensityModel
from pixelshot.models.catalog import CATALOG
from pixelshot.models.factory import IMPORT_PATH, build, get_task_defaults
from pixelshot.models.serialization import PRETRAINED_NAMES, load
from pixelshot.pipeline.config.loader import parse_yaml
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.utils.imports import add_import_path


def resolve_model(name: str, settings: list[str]) -> DensityModel:
    """Load or build the model `name`. Each item of `settings` is `key=value`, with a YAML value."""
    try:
        if name in PRETRAINED_NAMES or (name not in CATALOG and Path(name).suffix == ".safetensors"):
            if settings:
                raise ValueError(f"--set is not valid for {name}: a weights file stores its architecture")
            return load(name)
        if IMPORT_PATH.fullmatch(name):
            add_import_path(Path.cwd())
        arguments = {
            key: parse_yaml(value) for key, _, value in (setting.partition("=") for setting in settings)
        }
        torch.manual_seed(0)
        return build(name, **get_task_defaults(name) | arguments)
    except (TypeError, yaml.YAMLError) as error:
        raise PipelineError(
            f"{name} cannot be built with {', '.join(settings) or 'no settings'}: {error}"
        ) from error
    except ValueError as error:
        raise PipelineError(str(error)) from error
