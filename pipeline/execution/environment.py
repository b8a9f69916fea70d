"""Environment variables that Ray reads when it is imported."""

import os

CLUSTER_MODE_VARIABLE = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"  # "0" binds Ray to loopback, on Linux too.
ORIGINAL_AUTH_MODE = os.environ.get("RAY_AUTH_MODE")


def configure_environment() -> None:
    """Restrict Ray to loopback, and disable its usage reports and console output."""
    os.environ[CLUSTER_MODE_VARIABLE] = "0"
    os.environ.update(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_USAGE_STATS_REPORT_URL="disabled",  # Prevents Ray from sending a report of the opt-out.
        RAY_AUTH_MODE="token",
        RAY_ENABLE_UV_RUN_RUNTIME_ENV="0",  # Under `uv run`, Ray would upload the entire project.
        RAY_DISABLE_FAILURE_SIGNAL_HANDLER="1",  # Ray's handler would abort the driver on SIGTERM.
        RAY_AIR_NEW_OUTPUT="0",  # Tune's banner names a temporary directory; TrialProgress replaces it.
        TUNE_DISABLE_AUTO_CALLBACK_LOGGERS="1",
        TUNE_DISABLE_STRICT_METRIC_CHECKING="1",  # Only some reports include `val_nll`.
        TUNE_GLOBAL_CHECKPOINT_S="1000000000",  # Trials resume from records, not from Tune's state.
    )


def allow_cluster(address: str) -> None:
    """Allow the nodes of the cluster at `address` to reach the driver. Call this before importing Ray."""
    if address.rpartition(":")[0] not in ("127.0.0.1", "localhost"):
        os.environ[CLUSTER_MODE_VARIABLE] = "1"
    if ORIGINAL_AUTH_MODE:
        os.environ["RAY_AUTH_MODE"] = ORIGINAL_AUTH_MODE
