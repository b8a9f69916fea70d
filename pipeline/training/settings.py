"""The `train` settings of params.yaml."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from pixelshot.pipeline.utils.validation import Natural, Positive, Settings

Precision = Literal["auto", "float32", "bfloat16"]


class TrainingConfig(Settings):
    steps: Positive
    minutes: PositiveFloat | None = None
    """A time limit. The schedule then also follows wall time, so the run is not reproducible."""
    batch_size: Positive = 32
    augment: bool = False
    """Flip and rotate each episode as a unit, and pool each drawing from its original at a random offset."""
    warp: Annotated[float, Field(ge=0, le=1)] = 0.0
    """With `augment`, the probability that an episode of drawings is warped before it is pooled."""
    optimizer: Literal["muon", "adamw", "rmsprop"] = "muon"
    """Muon updates the weight matrices, and AdamW the other parameters."""
    learning_rate: PositiveFloat = 0.005
    weight_decay: NonNegativeFloat = 0.0
    """Applies to the weight matrices only."""
    schedule: Literal["linear", "constant"] = "linear"
    """`linear` warms up over the first 2% of the steps, and then decays to zero."""
    precision: Precision = "auto"
    """The training precision. Scores are always computed in float32."""
    compile: bool = False
    """On a GPU, replay each step as a CUDA graph, and use the Triton attention kernels."""
    validations: Positive = 10
    """The number of validations. Each saves a checkpoint, and the weights with the lowest NLL are kept."""
    val_episodes: Positive = 512
    """The maximum number of episodes per validation."""
    snapshots: Annotated[Natural, Field(le=64)] = 0
    """The number of samples to save at each validation, to show how they change during training."""

    @model_validator(mode="after")
    def _check_warp(self) -> Self:
        if self.warp and not self.augment:
            raise ValueError(f"warp is {self.warp}, which needs augment to be true")
        return self

    def compute_progress(self, step: int, seconds: float) -> float:
        """Return the completed fraction of the run: the larger of the step and time fractions."""
        return min(1, max(step / self.steps, seconds / (60 * self.minutes) if self.minutes else 0))

    def get_scheduler_metrics(self, point: dict[str, float]) -> dict[str, float]:
        """Return the metrics by which a search ranks runs at `point`, or {} if it has no validation."""
        progress = round(self.compute_progress(int(point["step"]), point["seconds"]), 9)
        return {"progress": progress, "val_nll": point["val_nll"]} if "val_nll" in point else {}
