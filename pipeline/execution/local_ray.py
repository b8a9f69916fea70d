"""A local Ray instance, which listens only on loopback and contacts no other host."""

import logging
import os
import secrets
import shlex
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from joblib import cpu_count
from ray._private import ray_constants

from pixelshot.pipeline.errors import PipelineError

MAX_TEMP_PATH_BYTES = 20  # Ray creates sockets in it, and a socket path is limited to 107 bytes.
OBJECT_STORE_BYTES = 100 * 2**20  # Trials memory-map their data, and barely use the object store.


@contextmanager
def start_local_ray() -> Iterator[Path]:
    """Start Ray and yield its temporary directory. On exit, stop Ray and delete the directory."""
    if ray_constants.ENABLE_RAY_CLUSTER:
        raise PipelineError(
            "Ray would listen beyond loopback: import pixelshot.pipeline.execution before ray"
        )
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= MAX_TEMP_PATH_BYTES else "/tmp"
    with tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True) as temp_directory:
        try:
            with _override_home(Path(temp_directory)):
                ray.init(
                    address="local",
                    num_cpus=cpu_count(),
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    log_to_driver=False,
                    logging_level=logging.CRITICAL,  # Failures are reported per trial, after the sweep.
                    # Ray starts workers through a shell, and does not quote a path that has spaces.
                    runtime_env={"py_executable": shlex.quote(sys.executable)},
                    _node_ip_address="127.0.0.1",
                    _temp_dir=temp_directory,
                )
            yield Path(temp_directory)
        finally:
            ray.shutdown()


@contextmanager
def _override_home(home: Path) -> Iterator[None]:
    """Temporarily set HOME to `home`, with a bootstrap configuration and an authentication token.

    Without the configuration file, Ray queries three cloud metadata services. No option disables that.
    """
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    token_path = home / ".ray" / "auth_token"  # Ray logs a message if it generates the token.
    token_path.parent.mkdir(mode=0o700)
    token_path.touch(mode=0o600)
    token_path.write_text(secrets.token_hex(32))
    original_environment = dict(os.environ)
    os.environ.update(HOME=str(home), PYTHONUSERBASE=site.getuserbase())
    try:
        yield
    finally:
        del os.environ["HOME"], os.environ["PYTHONUSERBASE"]
        os.environ.update(original_environment)
