"""The schema of an experiment: its models, and the grid of trials."""

import inspect
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, create_model

from pixelshot.models.base import DensityModel
from pixelshot.models.catalog import CATALOG
from pixelshot.models.factory import build, get_factory, get_task_defaults
from pixelshot.pipeline.datasets.episodes import Task
from pixelshot.pipeline.training.record import Trial
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.utils.validation import Distinct, Name, Natural, Positive, Settings, format_errors

TASK_ARGUMENTS = {"shape", "levels", "shots", "classes"}

Shots = Annotated[Natural, Field(le=64)]
GpuFraction = Annotated[float, Field(ge=0, le=1)]
NONE_AS_EMPTY = BeforeValidator(lambda entry: {} if entry is None else entry)
Names = Annotated[Distinct[Name], BeforeValidator(lambda data: [data] if isinstance(data, str) else data)]
Architecture = Annotated[dict[str, Any], NONE_AS_EMPTY]


class ModelConfig(Settings):
    """One model of an experiment."""

    model: str | None = None
    """A catalog name or an import path. Defaults to the entry's key, which is otherwise an alias."""
    architecture: Architecture = {}
    """Arguments for `build`. Omitted arguments default to the paper's values."""
    budgets: Annotated[
        dict[Positive, Architecture],
        BeforeValidator(lambda budgets: dict.fromkeys(budgets) if isinstance(budgets, list) else budgets),
    ] = {}
    """Parameter counts that determine `planes`: a list, or a mapping to architecture overrides for each."""
    shots: Distinct[Shots] | None = None
    """Overrides the experiment's `shots`."""
    train: dict[str, Any] = {}
    """Overrides individual keys of the experiment's `train`."""


class Variant(NamedTuple):
    """One model of an experiment at one parameter budget."""

    alias: str
    model: str
    budget: int | None
    shots: list[int]  # Trained with the last (largest) shot count, and evaluated with each.
    architecture: dict[str, Any]

    def build_prototype(self, shots: int) -> DensityModel:
        """Build the model at its default shape. A catalog model allocates no memory for its weights."""
        # A custom model's constructor may read tensor values, which the meta device lacks.
        with torch.device("meta" if self.model in CATALOG else "cpu"):
            return build(self.model, **get_task_defaults(self.model) | {"shots": shots} | self.architecture)

    def validate_architecture(self) -> None:
        """Validate `architecture` against the model's signature, and then build the model."""
        parameters = inspect.signature(get_factory(self.model), eval_str=True).parameters.values()
        accepts_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        if not accepts_kwargs and (missing := TASK_ARGUMENTS - {parameter.name for parameter in parameters}):
            raise ValueError(f"{self.model} must take the arguments {', '.join(sorted(missing))}")
        # A catalog name determines `attention`.
        reserved_names = TASK_ARGUMENTS | ({"attention"} if self.model in CATALOG else set())
        fields: dict[str, Any] = {
            parameter.name: (
                Any if parameter.annotation is parameter.empty else parameter.annotation,
                ... if parameter.default is parameter.empty else parameter.default,
            )
            for parameter in parameters
            if parameter.name not in reserved_names
            and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        }
        extra = "allow" if accepts_kwargs and not reserved_names & set(self.architecture) else "forbid"
        config = ConfigDict(extra=extra, strict=True, arbitrary_types_allowed=True)  # type: ignore[typeddict-item]
        create_model("Architecture", __config__=config, **fields)(**self.architecture)
        if self.budget and "planes" in self.architecture:
            raise ValueError("`budgets` and `architecture.planes` are mutually exclusive")
        if self.budget and not accepts_kwargs and "planes" not in fields:
            raise ValueError(f"`budgets` requires a `planes` argument, which {self.model} does not take")
        for shots in self.shots:
            self.build_prototype(shots).require_shots(shots)


class Experiment(Settings):
    """A grid of trials over models, parameter budgets, shot counts, datasets and seeds."""

    data: Names
    """An entry under `prepare`, or several with distinct image sizes."""
    task: Task = Task()
    models: Annotated[dict[Name, Annotated[ModelConfig, NONE_AS_EMPTY]], Field(min_length=1)]
    shots: Distinct[Shots]
    seeds: Distinct[Natural] = [0]
    seeds_by_budget: dict[Positive, Distinct[Natural]] = {}
    """Overrides `seeds` at these budgets."""
    train: TrainingConfig
    gpus_per_trial: GpuFraction | None = None
    """Overrides `sweep.gpus_per_trial`."""

    def get_training_config(self, model_alias: str) -> TrainingConfig:
        return TrainingConfig(**self.train.model_dump() | self.models[model_alias].train)

    def iterate_model_sizes(self) -> Iterator[Variant]:
        """Yield each model at each budget, with all of its shot counts."""
        for name, model_config in self.models.items():
            shots = sorted(model_config.shots or self.shots)
            sizes: list[tuple[int | None, dict[str, Any]]] = [*model_config.budgets.items()] or [(None, {})]
            for budget, overrides in sizes:
                yield Variant(
                    name, model_config.model or name, budget, shots, model_config.architecture | overrides
                )

    def iterate_variants(self) -> Iterator[Variant]:
        """Yield the variants to train. A model with a fixed support set size has one for each shot count."""
        for variant in self.iterate_model_sizes():
            if set(variant.shots) <= set(variant.build_prototype(variant.shots[-1]).shot_counts):
                yield variant
            else:
                yield from (variant._replace(shots=[shots]) for shots in variant.shots)

    def iterate_trials(self) -> Iterator[tuple[str, Variant, int]]:
        """Yield the dataset name, variant and seed of each trial."""
        for dataset_name, variant in product(self.data, self.iterate_variants()):
            for seed in self.seeds_by_budget.get(variant.budget or 0, self.seeds):
                yield dataset_name, variant, seed

    def list_trial_names(self, experiment_name: str) -> list[str]:
        """Return the trial names, without reading any dataset."""
        return [
            Trial.model_construct(
                experiment=experiment_name,
                dataset=dataset_name,
                alias=variant.alias,
                budget=variant.budget,
                shots=variant.shots[-1],
                seed=seed,
            ).name
            for dataset_name, variant, seed in self.iterate_trials()
        ]

    def find_errors(self, key_template: str) -> Iterator[str]:
        """Yield validation errors. `key_template` is a dotted key, with `{}` for the model alias."""
        for variant in self.iterate_model_sizes():
            key_path = key_template.format(variant.alias)
            try:
                self.get_training_config(variant.alias)
            except ValidationError as error:
                yield from format_errors(error, key_path, "train")
            try:
                variant.validate_architecture()
            except ValidationError as error:
                yield from format_errors(error, key_path, "architecture")
            except (TypeError, ValueError) as error:
                yield f"{key_path}: {error}"
