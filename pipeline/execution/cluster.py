"""Connection to an existing Ray cluster, and checks that it can run the trials."""

import logging
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ray
from ray.exceptions import AuthenticationError, GetTimeoutError, RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pixelshot.models.catalog import get_module_name
from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.execution.storage import SharedStorage
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.version import __version__

CONNECT_TIMEOUT_SECONDS = 5
WORKER_START_TIMEOUT_SECONDS = 120


@contextmanager
def connect_cluster(address: str, models: Iterable[str]) -> Iterator[Path]:
    """Connect to `address`, upload the code of PixelShot and `models`, and yield a temporary directory."""
    with tempfile.TemporaryDirectory(prefix="pixelshot-", ignore_cleanup_errors=True) as temp_directory:
        try:
            _init_ray(address, _bundle_code(Path(temp_directory, "code"), models))
            yield Path(temp_directory)
        finally:
            ray.shutdown()


def _init_ray(address: str, code_directory: Path) -> None:
    try:
        if address != "auto":  # Fail fast: Ray retries an unreachable address for many minutes.
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_TIMEOUT_SECONDS).close()
        ray.init(
            address,
            runtime_env={"working_dir": str(code_directory)},
            log_to_driver=False,
            logging_level=logging.CRITICAL,
        )
    except (AuthenticationError, OSError, OverflowError, RuntimeError, ValueError) as error:
        raise PipelineError(
            f"connecting to the Ray cluster at {address} failed. Check sweep.cluster.address, and run on a "
            f"cluster node, with the cluster's token and its versions of Ray and Python. Cause: {error}"
        ) from error


def _bundle_code(directory: Path, models: Iterable[str]) -> Path:
    """Copy PixelShot and the local imports of custom `models` to `directory`, omitting libraries."""
    modules = {
        *fingerprints.INTERNAL_PACKAGES,
        *fingerprints.find_imported_modules(*map(get_module_name, models)),
    }
    package_paths = {
        fingerprints.find_package_path(module): fingerprints.is_internal(module) for module in modules
    }
    (directory / "pixelshot").mkdir(parents=True)
    # A regular package shadows any copy that a node has installed.
    (directory / "pixelshot" / "__init__.py").write_text(f"__version__ = {__version__!r}\n")
    for package_path, is_internal in package_paths.items():
        if package_path is None or (fingerprints.is_library(package_path) and not is_internal):
            continue
        target = (directory / "pixelshot" if is_internal else directory) / package_path.name
        if package_path.is_dir():
            shutil.copytree(
                package_path, target, ignore=shutil.ignore_patterns(".*", "__pycache__", "pretrained")
            )
        else:
            shutil.copy(package_path, target)
    return directory


def find_eligible_nodes(cpus: int, gpus: float) -> list[str]:
    """Return the IDs of the nodes with enough CPUs and GPUs. With none, Tune would wait indefinitely."""
    node_resources = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    if eligible_nodes := [
        node
        for node, resources in node_resources.items()
        if resources.get("CPU", 0) >= cpus and resources.get("GPU", 0) >= gpus
    ]:
        return eligible_nodes
    sizes = sorted(
        {
            f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g} GPUs"
            for resources in node_resources.values()
        }
    )
    raise PipelineError(
        f"a trial requests {cpus} CPUs and {gpus:g} GPUs, but the nodes have {'; '.join(sizes)}. "
        "Lower sweep.cpus_per_trial or gpus_per_trial, or start a larger node"
    )


def require_workers(nodes: list[str]) -> None:
    """Raise PipelineError unless a worker starts on every node. Tune would wait indefinitely."""
    _run_on_nodes(nodes, lambda: None)


def require_shared_storage(storage: SharedStorage, nodes: list[str]) -> None:
    """Raise PipelineError unless every node can see the driver's files in `storage`, and write to it."""

    def find_storage_error() -> str | None:
        try:
            if not storage.has_file(probe_key):
                return "cannot see a file that the driver wrote there"
            storage.check_writable()
        except (OSError, ValueError) as error:
            return f"cannot access it: {error}"
        return None

    with storage.create_probe_file() as probe_key:
        storage_errors = _run_on_nodes(nodes, find_storage_error)
    hosts = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    for node, storage_error in zip(nodes, storage_errors, strict=True):
        if storage_error:
            raise PipelineError(
                f"{storage.location} is not shared: the node at {hosts[node]} {storage_error}. "
                "Mount it at that path on every node, or set sweep.cluster.storage to a bucket's URI"
            )


def _run_on_nodes[T](nodes: list[str], task: Callable[[], T]) -> list[T]:
    remote_function = ray.remote(num_cpus=0, max_retries=0)(task)
    pinned_tasks = (
        remote_function.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True))
        for node in nodes
    )
    try:
        return ray.get(
            [pinned_task.remote() for pinned_task in pinned_tasks], timeout=WORKER_START_TIMEOUT_SECONDS
        )
    except RayError as error:
        cause = (
            f"no worker started within {WORKER_START_TIMEOUT_SECONDS} s"
            if isinstance(error, GetTimeoutError)
            else error
        )
        raise PipelineError(
            f"Ray's workers cannot run PixelShot; every node needs its dependencies. Cause: {cause}"
        ) from error
