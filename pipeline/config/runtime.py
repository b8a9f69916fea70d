"""The settings that the execution and tracking layers receive instead of the full configuration."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from pixelshot.pipeline.utils.validation import Natural, Positive, Settings


class Cluster(Settings):
    """A Ray cluster that is already running."""

    address: Annotated[str, Field(pattern=r"^(auto|[^/\s]+:\d{1,5})$")]
    """`auto`, or `host:port` of the head node."""
    storage: Annotated[str, Field(min_length=1)] | None = None
    """A path or a URI that every node can read and write."""


class ExecutionConfig(Settings):
    """The keys of `sweep` that configure Ray."""

    cpus_per_trial: Positive = 1
    retries: Natural = 3
    """The maximum number of restarts from a checkpoint after a trial's worker process dies."""
    cluster: Cluster | None = None


@dataclass(frozen=True)
class TrackingConfig:
    """A tracking server receives a trial's images only if its experiment and its dataset are both public."""

    tracking_uri: str | None
    public_experiments: set[str]
    public_datasets: set[str]
