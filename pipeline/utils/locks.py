"""Inter-process file locks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from pixelshot.pipeline.errors import PipelineError

LOCK_TIMEOUT_SECONDS = 10  # The processes of a killed run take a few seconds to exit.


@contextmanager
def acquire_lock(lock_path: Path, operation: str) -> Iterator[None]:
    """Hold a file lock, or raise a PipelineError that names `operation` on timeout.

    The operating system releases the lock when its process exits, so a lock is never stale.
    """
    try:
        acquired_lock = FileLock(lock_path).acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout:
        raise PipelineError(f"another process is already {operation}") from None
    with acquired_lock:
        yield


def is_locked(lock_path: Path) -> bool:
    try:
        with FileLock(lock_path, blocking=False):
            return False
    except Timeout:
        return True
