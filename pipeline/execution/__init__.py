"""Running jobs with Ray Tune. No other package imports Ray."""

from pixelshot.pipeline.execution.environment import configure_environment

configure_environment()  # Must be called before any module of this package imports Ray.
