"""Grid, random and Optuna sampling of a search space."""

import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from pixelshot.pipeline.config.search import Choices, Range, Search
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.utils.files import write_atomically

optuna.logging.set_verbosity(optuna.logging.ERROR)

MAX_STARTUP_TRIALS = 10  # Random trials before the TPE sampler fits its model.


class Proposal(NamedTuple):
    choices: Choices
    optuna_trial: optuna.Trial | None = None

    def report_nll(self, nll: float | None) -> None:
        """Report the validation NLL to Optuna, or a failure if `nll` is None."""
        if self.optuna_trial:
            self.optuna_trial.study.tell(
                self.optuna_trial, nll, TrialState.FAIL if nll is None else TrialState.COMPLETE
            )


def generate_proposals(search: Search, journal_path: Path) -> Iterator[Proposal]:
    """Yield the same proposals on every run.

    Optuna's proposals depend on the order in which trials finish, so they are saved to `journal_path`.
    """
    dimensions = search.space.dimensions
    if search.method == "grid":
        value_lists = [values for values in dimensions.values() if isinstance(values, list)]
        yield from (Proposal(dict(zip(dimensions, point, strict=True))) for point in product(*value_lists))
        return

    assert search.trials is not None
    is_adaptive = search.method == "optuna"
    journal = json.loads(journal_path.read_bytes()) if is_adaptive and journal_path.exists() else []
    study = optuna.create_study(
        sampler=_build_sampler(search, seed=(search.sampler_seed + len(journal)) % 2**32)
    )
    distributions = {name: _build_distribution(name, values) for name, values in dimensions.items()}
    for index in range(search.trials):
        if index < len(journal):
            study.enqueue_trial(journal[index])
        optuna_trial = study.ask(distributions)
        if is_adaptive and index == len(journal):
            journal.append(optuna_trial.params)
            with write_atomically(journal_path) as temp_path:
                temp_path.write_text(json.dumps(journal))
        yield Proposal(
            {name: _decode_sample(dimensions[name], optuna_trial.params[name]) for name in dimensions},
            optuna_trial,
        )


def _build_sampler(search: Search, seed: int) -> optuna.samplers.BaseSampler:
    if search.method == "random":
        return optuna.samplers.RandomSampler(seed)
    startup_trial_count = max(2, min(MAX_STARTUP_TRIALS, (search.trials or 0) // 3))
    return optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup_trial_count)


def _build_distribution(name: str, values: list[Any] | Range) -> BaseDistribution:
    """Build the distribution of one dimension. A list is sampled by index: Optuna takes only scalars."""
    if isinstance(values, list):
        return CategoricalDistribution(range(len(values)))
    section, _, setting = name.partition(".")
    low = (
        getattr(TrainingConfig.model_validate({"steps": 1, setting: values.low}), setting)
        if section == "train"
        else 0
    )
    if isinstance(values.low, int) and isinstance(values.high, int) and not isinstance(low, float):
        return IntDistribution(values.low, values.high, values.log)
    return FloatDistribution(values.low, values.high, values.log)


def _decode_sample(values: list[Any] | Range, sample: Any) -> Any:
    """Convert a sample to a setting, rounding a float to 3 significant digits for use in params.yaml."""
    if isinstance(values, list):
        return values[sample]
    return sample if isinstance(sample, int) else min(max(float(f"{sample:.3g}"), values.low), values.high)
