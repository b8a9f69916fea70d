"""Construction of models from a name and settings."""

import bisect
import inspect
import json
import operator
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pixelshot.models.base import DensityModel
from pixelshot.models.catalog import CATALOG

BUDGET_TOLERANCE = 0.1
MAX_PLANES = 4096
DEFAULT_TASK: dict[str, Any] = {"shape": (1, 26, 26), "levels": 2, "shots": 4, "classes": 0}
IMPORT_PATH = re.compile(r"\w+(\.\w+)*:\w+")


def get_factory(name: str) -> Callable[..., DensityModel]:
    """Return the constructor for `name`: a catalog name, or an import path such as `my_models:Net`."""
    if name in CATALOG:
        return pkgutil.resolve_name(CATALOG[name])
    if not IMPORT_PATH.fullmatch(name):
        raise ValueError(
            f"there is no model called {name!r}; choose from {', '.join(CATALOG)}, "
            "or give an import path such as my_models:Net"
        )
    try:
        factory = pkgutil.resolve_name(name)
    except (AttributeError, ImportError, SyntaxError) as error:
        raise ValueError(f"{name} cannot be imported: {error}") from error
    model_class = factory.func if isinstance(factory, partial) else factory
    if not (isinstance(model_class, type) and issubclass(model_class, DensityModel)):
        raise ValueError(f"{name} is not a subclass of DensityModel, nor a `functools.partial` of one")
    if inspect.isabstract(model_class):
        raise ValueError(f"{name} does not implement {', '.join(sorted(model_class.__abstractmethods__))}")
    return factory


def build(name: str, **settings: Any) -> DensityModel:
    """Build an untrained model.

    Args:
        name: A key of `CATALOG`, or an import path such as `my_models:Net`.
        **settings: Constructor arguments; the defaults are the paper's sizes. `budget`, a parameter count,
            replaces `planes` and selects the width that matches it most closely.

    Returns:
        The model, with its resolved arguments in `recipe`.

    Raises:
        TypeError: If the constructor does not accept `settings`.
        ValueError: If `name` is not a model, a setting is out of range, or no width matches `budget`.
    """
    resolved = resolve_recipe(name, **settings)
    model = get_factory(name)(**{key: value for key, value in resolved.items() if key != "name"})
    model.recipe = resolved
    return model


def resolve_recipe(name: str, budget: int | None = None, **settings: Any) -> dict[str, Any]:
    """Return `build`'s arguments with defaults filled in, so that new defaults change no stored model."""
    if budget is not None:
        settings["planes"] = _find_planes_for_budget(budget, name, settings)
    signature = inspect.signature(get_factory(name))
    signature.bind(**settings)
    defaults = {
        key: parameter.default
        for key, parameter in signature.parameters.items()
        if parameter.default is not parameter.empty
    }
    return json.loads(json.dumps({"name": name} | defaults | settings, default=operator.index))


def get_task_defaults(name: str) -> dict[str, Any]:
    """Return the entries of `DEFAULT_TASK` for which the constructor of `name` has no default."""
    parameters = inspect.signature(get_factory(name)).parameters
    required = {key for key, parameter in parameters.items() if parameter.default is parameter.empty}
    return {key: value for key, value in DEFAULT_TASK.items() if key in required}


def _find_planes_for_budget(budget: int, name: str, settings: dict[str, Any]) -> int:
    if "planes" in settings:
        raise ValueError(f"set budget or planes, not both: got {budget:,} and {settings['planes']}")

    def count_parameters(planes: int) -> int:
        with torch.device("meta"):
            return get_factory(name)(planes=planes, **settings).parameter_count

    upper_planes = bisect.bisect_left(range(MAX_PLANES), budget, lo=2, key=count_parameters)
    planes = min(upper_planes - 1, upper_planes, key=lambda planes: abs(count_parameters(planes) - budget))
    if abs(count_parameters(planes) - budget) > BUDGET_TOLERANCE * budget:
        raise ValueError(
            f"no width is within 10% of a budget of {budget:,}: the nearest has {count_parameters(planes):,}"
        )
    return planes
