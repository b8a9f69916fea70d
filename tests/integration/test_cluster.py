"""A sweep on a real Ray cluster, whose nodes cannot see the project, its data or PixelShot's code."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest
from project import UNSHARE_COMMAND, VMA_ARCHITECTURE, Project, read_until, requires_mount_namespaces
from repository import ROOT

from pixelshot.pipeline.execution.environment import CLUSTER_MODE_VARIABLE

pytestmark = requires_mount_namespaces


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Start a cluster from which `driver_directory` and the source code are hidden."""
    driver_directory, storage = tmp_path_factory.mktemp("driver"), tmp_path_factory.mktemp("shared storage")
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    assert os.environ[CLUSTER_MODE_VARIABLE] == "0"
    # Ray creates sockets in this directory, and a socket's path is limited to 107 bytes.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        environment = (
            os.environ | token | {"HOME": home, "RAY_TMPDIR": home, "XDG_CACHE_HOME": home, "PYTHONPATH": ""}
        )
        # By default, Ray takes 30 seconds to detect a dead node.
        environment |= {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
        command = [
            *UNSHARE_COMMAND,
            sys.executable,
            ROOT / "tests/helpers/two_nodes.py",
            driver_directory,
            ROOT / "models",
            ROOT / "pipeline",
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment, cwd=home, **pipes) as process:
            address = read_until(process, "at 127.0.0.1").split()[-1]
            yield SimpleNamespace(
                address=address,
                driver_directory=driver_directory,
                storage=storage,
                token=token,
                home=Path(home),
                stdin=process.stdin,
            )
            process.communicate()


@pytest.fixture
def project(cluster, glyphs):
    project = (
        Project(Path(tempfile.mkdtemp(dir=cluster.driver_directory)), glyphs)
        .prepare_dataset()
        .create_database()
    )
    project.environment |= cluster.token
    project.params["sweep"]["cluster"] = {"address": cluster.address, "storage": cluster.storage.as_uri()}
    return project


def run_rejected_sweep(project):
    """Run a sweep that must fail before any trial starts, and return its output."""
    project.save_params()
    output = project.run("pixelshot", "sweep", succeeds=False)
    assert "Traceback" not in output
    assert project.query_trial_statuses() == []
    return output


def test_sweep_rejects_resources_that_no_node_has(project):
    project.params["sweep"]["cpus_per_trial"] = 2  # The cluster has 2 CPUs, but each node has 1.
    assert "the nodes have 1 CPUs and 1 GPUs. Lower sweep.cpus_per_trial" in run_rejected_sweep(project)


def test_sweep_rejects_unshared_storage(project):
    project.params["sweep"]["cluster"]["storage"] = "storage"
    assert "cannot see a file that the driver wrote there. Mount it" in run_rejected_sweep(project)


def test_sweep_rejects_address_without_cluster(project):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        project.params["sweep"]["cluster"]["address"] = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        assert "failed. Check sweep.cluster.address" in run_rejected_sweep(project)


def test_sweep_gives_identical_weights_after_node_failure(project, cluster):
    project.params["sweep"]["gpus_per_trial"] = 0.5
    project.experiment["models"] = {
        "custom": {"model": "own_models:Rows"},
        "vma": {"architecture": VMA_ARCHITECTURE},
    }
    project.experiment["train"] |= {"steps": 900, "validations": 90, "val_episodes": 2}
    project.save_params()
    with project.start("pixelshot", "sweep", fork=True) as sweep:
        output = ""
        for trial in ("custom", "vma"):  # Each node runs one trial.
            if (line := f"{trial}-2shot-seed0: step 20/") not in output:
                output += read_until(sweep, line)
        print(file=cluster.stdin, flush=True)  # Kill the second node.
        output += sweep.stdout.read()
    assert sweep.returncode == 0, output
    assert output.count("the worker process died; retrying") == 1
    assert output.count("step 10/900") == 2, "a trial restarted from step 0"
    assert project.read_weights() == project.train_reference_weights()
    assert project.query_trial_statuses() == [("own_models:Rows", "FINISHED"), ("vma", "FINISHED")]
    assert [file.parent.name for file in cluster.storage.rglob("*") if file.is_file()] == ["sets"]
    assert len(list(cluster.home.glob("pixelshot/sets/*/card.json"))) == 1
