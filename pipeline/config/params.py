"""The schema of params.yaml."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from pixelshot.pipeline.config.experiments import NONE_AS_EMPTY, Experiment, GpuFraction, Names
from pixelshot.pipeline.config.paths import ProjectPaths
from pixelshot.pipeline.config.runtime import ExecutionConfig, TrackingConfig
from pixelshot.pipeline.config.search import Search
from pixelshot.pipeline.datasets.sources.directory import DirectorySource
from pixelshot.pipeline.datasets.sources.grocery import Grocery
from pixelshot.pipeline.datasets.sources.imagenet import ImageNet
from pixelshot.pipeline.datasets.sources.mnist import Mnist
from pixelshot.pipeline.datasets.sources.omniglot import Omniglot
from pixelshot.pipeline.datasets.sources.products import Products
from pixelshot.pipeline.datasets.synthetic.crops import Crops, Views
from pixelshot.pipeline.datasets.synthetic.digits import Digits
from pixelshot.pipeline.datasets.synthetic.glyphs import Glyphs
from pixelshot.pipeline.utils.validation import Name, Positive, Settings

AnySource = (
    Omniglot | Mnist | ImageNet | Products | Grocery | DirectorySource | Glyphs | Digits | Crops | Views
)


class Sweep(ExecutionConfig):
    experiments: Annotated[dict[Name, Experiment], Field(min_length=1)]
    searches: Annotated[dict[Name, Search], NONE_AS_EMPTY] = {}
    gpus_per_trial: GpuFraction | None = None
    """Defaults to 1 if a GPU is available. With a fraction, trials share a GPU; with 0, they use the CPU."""
    tracking_uri: Annotated[str, Field(pattern=r"^[\w+]+://")] | None = None
    """The URI of an MLflow server. Defaults to the project's SQLite database."""

    @property
    def models(self) -> list[str]:
        return sorted(
            {
                variant.model
                for experiment in self.experiments.values()
                for variant in experiment.iterate_model_sizes()
            }
        )

    def list_trial_names(self) -> list[str]:
        return [
            trial
            for name, experiment in self.experiments.items()
            for trial in experiment.list_trial_names(name)
        ]


class Report(Settings):
    concepts: Annotated[Positive, Field(le=64)] = 6
    """The number of rows in the sample sheet, one for each test class."""
    samples: Annotated[Positive, Field(le=64)] = 6
    """The number of samples per model and row."""
    without_images: list[Name] = []
    """Experiments whose figures are limited to charts, with no images or samples."""
    shown_on: dict[Name, Names] = {}
    """For each experiment, substitute datasets whose test images appear in its figures."""
    weights: list[Name] = []
    """Trials whose weights are archived, so that `pixelshot rescore` can verify their scores."""
    notes: dict[Name, str] = {}
    """For each experiment, plain text to print below its tables."""

    def hides_images(self, experiment: str) -> bool:
        return experiment in self.without_images or experiment in self.shown_on


class Params(Settings):
    profile: Name
    root: Path
    """The project directory, relative to this file. All other relative paths are relative to it."""
    prepare: dict[Name, Annotated[AnySource, Field(discriminator="source")]]
    sweep: Sweep
    report: Report

    def hides_images(self, experiment: str) -> bool:
        """Return whether to omit the experiment's images. One that is no longer configured may be private."""
        return experiment not in self.sweep.experiments or self.report.hides_images(experiment)

    @property
    def paths(self) -> ProjectPaths:
        return ProjectPaths(self.root, self.profile)

    @property
    def tracking(self) -> TrackingConfig:
        return TrackingConfig(
            tracking_uri=self.sweep.tracking_uri,
            public_experiments={name for name in self.sweep.experiments if not self.hides_images(name)},
            public_datasets={name for name, source in self.prepare.items() if source.redistributable},
        )
