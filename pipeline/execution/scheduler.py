"""Early stopping with ASHA."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from pixelshot.pipeline.training.loop import CurvePoint
from pixelshot.pipeline.training.settings import TrainingConfig

EPSILON = 1e-9  # Without it, the rung at 3 * 0.2 would fall after a validation at 0.6.


class ResumableAsha(ASHAScheduler):
    """ASHA over the completed fraction of a run, which can replay the curves of earlier trials."""

    def __init__(self, grace: float, reduction: float) -> None:
        rungs: dict[str, Any] = {"max_t": 1, "grace_period": grace - EPSILON, "reduction_factor": reduction}
        super().__init__("progress", "val_nll", "min", stop_last_trials=False, **rungs)

    def replay_curve(self, trial_key: str, settings: TrainingConfig, curve: list[CurvePoint]) -> None:
        """Add a finished trial, so that a resumed search keeps the cutoffs that it had."""
        controller: Any = None
        trial: Any = SimpleNamespace(trial_id=trial_key)
        self.on_trial_add(controller, trial)
        for point in curve:
            self.on_trial_result(controller, trial, settings.get_scheduler_metrics(point))
