"""Few-shot image density estimation. pyproject.toml installs this directory as `pixelshot`."""

from pixelshot.pipeline.version import __version__

__all__ = ["__version__"]
