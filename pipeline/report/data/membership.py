"""Tests whether a recorded trial belongs to the grid in params.yaml, without prepared data."""

from pixelshot.models.factory import resolve_recipe
from pixelshot.pipeline.config.experiments import TASK_ARGUMENTS, Variant
from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.training.record import Trial

PERFORMANCE_SETTINGS = {"compile"}  # These affect a trial's speed, but not its results.


class GridMembership:
    """Implements `trial in membership`. Code fingerprints are ignored, because a table may mix commits."""

    def __init__(self, params: Params) -> None:
        self.params = params
        try:
            self.variants = {
                (experiment_name, dataset_name, trial_name): variant
                for experiment_name, experiment in params.sweep.experiments.items()
                for trial_name, (dataset_name, variant, _) in zip(
                    experiment.list_trial_names(experiment_name), experiment.iterate_trials(), strict=True
                )
            }
        except ValueError as error:  # `rescore` does not validate the models of params.yaml.
            raise PipelineError(f"invalid model in sweep.experiments: {error}") from error
        self.trial_names = [trial_name for _, _, trial_name in self.variants]

    def __contains__(self, trial: Trial) -> bool:
        if (variant := self.variants.get((trial.experiment, trial.dataset, trial.name))) is None:
            return False
        experiment = self.params.sweep.experiments[trial.experiment]
        expected_training = experiment.get_training_config(variant.alias).model_dump(
            exclude=PERFORMANCE_SETTINGS
        )
        image_size = getattr(self.params.prepare[trial.dataset], "size", None)
        return (
            trial.task == experiment.task
            and [*trial.fewer_shots, trial.shots] == variant.shots
            and trial.train.model_dump(exclude=PERFORMANCE_SETTINGS) == expected_training
            and image_size in (None, trial.recipe["shape"][-1])
            and _has_architecture(trial, variant)
        )


def _has_architecture(trial: Trial, variant: Variant) -> bool:
    derived_keys = TASK_ARGUMENTS | ({"planes"} if variant.budget else set())
    derived_settings = {key: value for key, value in trial.recipe.items() if key in derived_keys}
    try:
        # `resolve_recipe` fills in the defaults of arguments that were added after the record was written.
        return trial.model == variant.model and resolve_recipe(**trial.recipe) == resolve_recipe(
            variant.model, **derived_settings, **variant.architecture
        )
    except TypeError:  # The model no longer accepts the recorded arguments.
        return False
