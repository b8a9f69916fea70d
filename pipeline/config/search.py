"""The schema of a hyperparameter search, and the conversion of its choices into an experiment."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Discriminator,
    Field,
    StrictFloat,
    StrictInt,
    Tag,
    ValidationError,
    model_validator,
)

from pixelshot.pipeline.config.experiments import Experiment, ModelConfig
from pixelshot.pipeline.utils.validation import (
    LIST_TAG,
    RANGE_TAG,
    Name,
    Natural,
    Positive,
    Settings,
    format_errors,
)

MAX_CANDIDATES = 10_000

Choices = dict[str, Any]  # One value per dimension, keyed by names such as `seed` and `train.steps`.


class Range(Settings):
    """A numeric range. Both bounds are inclusive."""

    low: StrictInt | StrictFloat
    high: StrictInt | StrictFloat
    log: bool = False

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if not self.low < self.high:
            raise ValueError(f"low must be less than high, got low={self.low} and high={self.high}")
        if self.log and self.low <= 0:
            raise ValueError(f"low must be positive if `log` is true, not {self.low}")
        return self


Dimension = Annotated[
    Annotated[list[Any], Field(min_length=1), Tag(LIST_TAG)] | Annotated[Range, Tag(RANGE_TAG)],
    Discriminator(lambda value: RANGE_TAG if isinstance(value, dict | Range) else LIST_TAG),
    BeforeValidator(lambda value: value if isinstance(value, list | dict | Range) else [value]),
]


class Space(Settings):
    """The dimensions to search. Omitted settings keep the experiment's values."""

    model: Dimension | None = None
    """Keys of the experiment's `models`."""
    budget: Dimension | None = None
    shots: Dimension | None = None
    seed: Dimension | None = None
    architecture: dict[str, Dimension] = {}
    train: dict[str, Dimension] = {}

    @property
    def dimensions(self) -> dict[str, list[Any] | Range]:
        dimensions = {name: values for name, values in self if values and not isinstance(values, dict)}
        for section in ("architecture", "train"):
            dimensions |= {f"{section}.{name}": values for name, values in getattr(self, section).items()}
        return dimensions


class Asha(Settings):
    """Early stopping: at each rung, `grace * reduction**k`, only the best 1 / `reduction` continue."""

    grace: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """The first rung, as a fraction of the training run."""
    reduction: Annotated[float, Field(gt=1)] = 3


class Search(Settings):
    experiment: Name
    """The experiment that provides the dataset, the task and every setting that is not searched."""
    method: Literal["grid", "random", "optuna"] = "grid"
    trials: Annotated[Positive, Field(le=MAX_CANDIDATES)] | None = None
    """The number of configurations to sample. Not valid for a grid search, which runs all of them."""
    sampler_seed: Natural = 0
    asha: Annotated[
        Asha | None,
        BeforeValidator(lambda value: ({} if value else None) if isinstance(value, bool) else value),
    ] = None
    space: Space

    def apply_choices(self, experiment: Experiment, choices: Choices) -> Experiment:
        """Return `experiment` reduced to one model and one seed, with `choices` applied."""
        name = choices.get("model", next(iter(experiment.models)))
        architecture, train = _extract_section(choices, "architecture"), _extract_section(choices, "train")
        base = experiment.models[name]
        base_architecture, budgets = base.architecture, base.budgets
        if "budget" in choices:
            base_architecture = _omit_keys(base_architecture, {"planes"})
            budgets = {choices["budget"]: budgets.get(choices["budget"], {})}
        model_config = ModelConfig(
            model=base.model,
            architecture=base_architecture | architecture,
            budgets={
                budget: _omit_keys(overrides, set(architecture)) for budget, overrides in budgets.items()
            },
            shots=[choices["shots"]] if "shots" in choices else base.shots,
            train=base.train | train,
        )
        seeds = [choices.get("seed", experiment.seeds[0])]
        return Experiment.model_validate(dict(experiment) | {"models": {name: model_config}, "seeds": seeds})

    def iterate_base_choices(self) -> Iterator[Choices]:
        """Yield, for each model, the choices with the first value of every dimension."""
        first_values = {name: _list_values(values)[0] for name, values in self.space.dimensions.items()}
        for model in _list_values(self.space.model) if self.space.model else [None]:
            yield first_values | ({"model": model} if model else {})

    def find_errors(self, experiments: dict[str, Experiment], key_path: str) -> Iterator[str]:
        """Yield validation errors. `key_path` is the dotted key of this search in params.yaml."""
        if message := self._find_structure_error(experiments):
            yield f"{key_path}.{message}"
            return
        for base_choices in self.iterate_base_choices():  # Vary one dimension at a time.
            varied_dimensions = _omit_keys(self.space.dimensions, {"model"}).items()
            for choices in [
                base_choices,
                *(
                    base_choices | {name: value}
                    for name, values in varied_dimensions
                    for value in _list_values(values)[1:]
                ),
            ]:
                try:
                    yield from self.apply_choices(experiments[self.experiment], choices).find_errors(
                        f"{key_path}.space"
                    )
                except ValidationError as error:
                    yield from format_errors(error, f"{key_path}.space")

    def _find_structure_error(self, experiments: dict[str, Experiment]) -> str | None:
        if self.experiment not in experiments:
            return f"experiment: unknown experiment {self.experiment}; choose from {', '.join(experiments)}"
        model_aliases, dimensions = list(experiments[self.experiment].models), self.space.dimensions
        if not dimensions:
            return "space: must have at least one dimension"
        if any(
            model not in model_aliases
            for model in _list_values(
                self.space.model or (model_aliases if len(model_aliases) == 1 else [None])
            )
        ):
            return f"space.model: choose one or more of {', '.join(model_aliases)}"
        if "train.val_episodes" in dimensions:
            return "space.train.val_episodes: not searchable; NLLs on different episodes cannot be compared"
        if self.method != "grid":
            return None if self.trials else f"trials: required when method is {self.method}"
        if self.trials:
            return "trials: not valid when method is grid; remove it, or use method random or optuna"
        if ranges := [name for name, values in dimensions.items() if isinstance(values, Range)]:
            return (
                f"space.{ranges[0]}: method grid requires a list, not a range; or use method random or optuna"
            )
        if (size := math.prod(len(_list_values(values)) for values in dimensions.values())) > MAX_CANDIDATES:
            return f"space: the grid has {size:,} points, and the limit is {MAX_CANDIDATES:,}"
        return None


def _list_values(values: list[Any] | Range) -> list[Any]:
    """Return all values of a list, or both bounds of a range."""
    return [values.low, values.high] if isinstance(values, Range) else values


def _extract_section(choices: Choices, section: str) -> dict[str, Any]:
    return {
        name.partition(".")[2]: value for name, value in choices.items() if name.startswith(f"{section}.")
    }


def _omit_keys(settings: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}
