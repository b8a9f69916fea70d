"""The release number. Training and dataset code do not import it, so it changes no trial key."""

__version__ = "0.1.0"
