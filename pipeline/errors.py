"""Exceptions for failures that the user can correct."""


class PipelineError(Exception):
    """An invalid input, configuration or environment.

    The message states the cause and the remedy. The command line prints it without a traceback.
    """


class DivergedError(PipelineError):
    """The training loss is not finite. A search records the trial as diverged, and continues."""


class DamagedFileError(PipelineError):
    """A JSON file cannot be parsed, as opposed to having a newer format version."""


class DamagedCheckpointError(PipelineError):
    """A checkpoint cannot be loaded. A sweep deletes it, and retries the trial."""
