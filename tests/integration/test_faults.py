"""Trials that fail or are interrupted, on the real Ray and MLflow."""

import json
import os
import shlex
import signal
import sys

import psutil
import pytest
from project import (
    EXECUTABLE_DIRECTORY,
    TINY_ARCHITECTURE,
    UNSHARE_COMMAND,
    VMA_ARCHITECTURE,
    Project,
    find_surviving_processes,
    read_until,
    requires_mount_namespaces,
)

from pixelshot.pipeline.jobs.planner import plan_jobs
from pixelshot.pipeline.training.record import CHECKPOINT_FILE

FAULTY_MODEL_SOURCE = """
import os
from pathlib import Path
from pixelshot.models.pixelcnn import PixelCNN


class Faulty(PixelCNN):
    def __init__(self, fault, **settings):
        super().__init__(**settings)
        self.fault = fault

    def loss(self, episodes):
        if self.fault == "exception":
            raise ZeroDivisionError
        if self.fault == "crash":
            os._exit(1)
        if not (marker := Path(__file__).with_name("crashed")).exists():  # A transient fault occurs once.
            marker.touch()
            os._exit(1)
        return super().loss(episodes)
"""


@pytest.fixture
def project(tmp_path, glyphs):
    return Project(tmp_path, glyphs).prepare_dataset().create_database()


def test_sweep_reports_each_failed_trial_and_finishes_the_others(project):
    (project.root / "faults.py").write_text(FAULTY_MODEL_SOURCE)
    models = project.experiment["models"]
    models["attention"]["train"] = {"learning_rate": 1e30}
    for fault in ("exception", "crash", "transient"):
        models[fault] = {"model": "faults:Faulty", "architecture": TINY_ARCHITECTURE | {"fault": fault}}
    models["leaky"] = {"model": "own_models:Rows", "architecture": {"leak": 1}}
    project.params["sweep"]["retries"] = 1
    project.enable_parallel_trials()
    project.save_params()
    truncated_job = plan_jobs(project.load_params())["omniglot-conditional-2shot-seed0"]
    with pytest.raises(ZeroDivisionError):
        truncated_job.run(False, on_progress=lambda curve: 1 / 0)
    os.truncate(truncated_job.directory / CHECKPOINT_FILE, 5000)

    # Workers must start although the interpreter's path contains a space.
    (project.root / "my env").symlink_to(sys.prefix)
    python = project.root / "my env" / "bin" / "python"
    output = project.run(
        python, "-c", "from pixelshot.pipeline.cli import main; main()", "sweep", succeeds=False
    )
    progress, _, summary = output.partition("4 of 6 trials did not finish")
    assert "omniglot-attention-2shot-seed0: failed: the loss was no longer finite" in summary
    assert "omniglot-crash-2shot-seed0: failed: the worker process died" in summary
    assert "omniglot-leaky-2shot-seed0: rejected: " in summary
    assert "ZeroDivisionError" in summary
    assert summary.count("Traceback") == 1
    assert sorted(line for line in progress.splitlines() if "retrying" in line) == [
        "omniglot-conditional-2shot-seed0: the checkpoint was damaged and has been deleted; retrying",
        "omniglot-crash-2shot-seed0: the worker process died; retrying",
        "omniglot-transient-2shot-seed0: the worker process died; retrying",
    ]
    assert sorted(project.read_weights()) == [
        "omniglot-conditional-2shot-seed0",
        "omniglot-transient-2shot-seed0",
    ]
    assert sorted(status for _, status in project.query_trial_statuses()) == 3 * ["FAILED"] + 2 * ["FINISHED"]
    assert project.query_parent_statuses() == {"test sweep": "FAILED"}
    assert not (project.root / "outputs/test/trials").exists()


def test_sweep_resumes_with_identical_weights_after_each_signal(project):
    # The longer trial runs first, so every signal interrupts `vma`.
    project.experiment["models"] = {
        "vma": {"architecture": VMA_ARCHITECTURE},
        "conditional": {"architecture": TINY_ARCHITECTURE, "train": {"steps": 30, "validations": 3}},
    }
    project.experiment["train"] |= {"steps": 200, "validations": 20, "val_episodes": 2}
    project.save_params()
    outputs = []
    for send_signal, signal_number in [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.kill, signal.SIGKILL),
    ]:
        with project.start("pixelshot", "sweep") as sweep:
            outputs.append(read_until(sweep, ": step "))
            processes = psutil.Process(sweep.pid).children(recursive=True)
            send_signal(sweep.pid, signal_number)
            assert sweep.wait() == (-signal_number if signal_number == signal.SIGKILL else 1)
            if signal_number == signal.SIGKILL:
                assert "RUNNING" in dict(project.query_trial_statuses()).values()
                continue
            assert "omniglot-vma-2shot-seed0: interrupted" in sweep.stdout.read()
        assert {status for _, status in project.query_trial_statuses()} == {"KILLED"}
        assert project.query_parent_statuses() == {"test sweep": "KILLED"}
        assert find_surviving_processes(processes, 20) == []

    outputs.append(project.run("pixelshot", "sweep"))
    assert "".join(outputs).count("step 10/200") == 1, "a trial restarted from step 0"
    assert project.read_weights() == project.train_reference_weights()
    assert project.query_trial_statuses() == [("conditional", "FINISHED"), ("vma", "FINISHED")]
    assert project.query_parent_statuses() == {"test sweep": "FINISHED"}
    tracker = project.open_tracker()
    for run in tracker.search_runs():
        steps = [point.step for point in tracker.client.get_metric_history(run.info.run_id, "curve/val_nll")]
        assert steps == list(range(10, int(run.data.params["steps"]) + 1, 10))
    # Ray's agents take a minute to detect that the driver was killed.
    for agent in find_surviving_processes(processes, 0):
        assert "agent" in " ".join(agent.cmdline()).lower()
        agent.kill()


def test_sweep_exits_when_dvc_is_killed(project):
    del project.experiment["models"]["attention"]
    project.experiment["train"] |= {"steps": 100_000, "validations": 1000}
    project.save_params()
    # Only the sweep needs the real executable. `&& true` keeps any shell from replacing itself with it.
    dvc_file = project.root / "dvc.yaml"
    command = f"{shlex.quote(str(EXECUTABLE_DIRECTORY / 'pixelshot'))} sweep && true"
    dvc_file.write_text(dvc_file.read_text().replace("pixelshot sweep", json.dumps(command)))
    with project.commit_files().start("dvc", "repro", fork=True) as dvc:
        read_until(dvc, ": step ")
        processes = psutil.Process(dvc.pid).children(recursive=True)
        dvc.kill()
        assert find_surviving_processes(processes, 60) == []
    assert project.query_trial_statuses() == [("conditional", "KILLED")]


@requires_mount_namespaces
def test_sweep_reports_full_disk_and_keeps_finished_trials(project):
    project.experiment["models"]["attention"]["architecture"] |= {"planes": 128}
    project.save_params()
    finished_job = plan_jobs(project.load_params())["omniglot-conditional-2shot-seed0"]
    finished_job.run(False, on_progress=lambda curve: None)
    expected_weights = project.read_weights()
    script = """
        mv runs/test backup; mkdir runs/test
        mount -t tmpfs -o size=500k small runs/test; cp -r backup/* runs/test
        pixelshot sweep; status=$?
        rm -r backup; cp -r runs/test backup; umount runs/test; cp -r backup/* runs/test; exit $status
    """
    output = project.run(*UNSHARE_COMMAND, "sh", "-c", script, succeeds=False, fork=False)
    assert "omniglot-attention-2shot-seed0: failed: [Errno 28] No space left on device" in output
    assert "Traceback" not in output
    assert project.read_weights() == expected_weights
    assert not list(project.root.glob("runs/test/*/*checkpoint*"))
    assert project.query_trial_statuses() == [("attention", "FAILED"), ("conditional", "FINISHED")]


def test_trial_runs_without_ray_mlflow_or_dvc_and_sweep_reuses_its_record(project):
    del project.experiment["models"]["conditional"]
    project.save_params()
    blocked_modules = [project.package_directory.parent / f"{name}.py" for name in ("ray", "mlflow", "dvc")]
    for module in blocked_modules:
        module.write_text("raise ImportError")
    assert "test_nll" in project.run("pixelshot", "trial", "omniglot-attention-2shot-seed0", fork=False)
    for module in blocked_modules:
        module.unlink()
    assert "1 already finished, 0 to train" in project.run("pixelshot", "sweep")
    assert project.query_trial_statuses() == [("attention", "FINISHED")]
