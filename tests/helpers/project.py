"""A temporary PixelShot project, and helpers for the processes that run in it."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil
import pytest
import yaml
from fork_server import start_fork_server
from repository import ROOT

from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.config.loader import load_params, parse_yaml
from pixelshot.pipeline.config.params import Params
from pixelshot.pipeline.datasets.synthetic.crops import Crops
from pixelshot.pipeline.jobs.planner import plan_jobs
from pixelshot.pipeline.tracking.tracker import Tracker
from pixelshot.pipeline.training.record import WEIGHTS_FILE, read_records
from pixelshot.pipeline.utils.checkout import SOURCE_ENTRIES

TINY_ARCHITECTURE = {"layers": 2, "planes": 4, "head_planes": 4, "encoder_planes": 4, "embedding": 4}
# The loss of `vma` is stochastic, so resuming it exactly requires the random generator's state.
VMA_ARCHITECTURE = {"planes": 2, "embedding": 4, "latents": 2, "importance_samples": 2}
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--mount"]  # Runs a command in a private mount namespace.
EXECUTABLE_DIRECTORY = Path(sys.executable).parent

requires_mount_namespaces = pytest.mark.skipif(
    not shutil.which("unshare")
    or subprocess.run([*UNSHARE_COMMAND, "true"], capture_output=True).returncode != 0,
    reason="requires mount namespaces",
)


def read_until(process, text):
    """Return the output of `process` up to and including the first line that contains `text`."""
    lines = []
    for line in process.stdout:
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"the output does not contain {text!r}:\n{''.join(lines)}")


def parse_executed_stages(dvc_output):
    return re.findall(r"Running stage '(?:.*:)?(.*)':", dvc_output)


def find_surviving_processes(processes, timeout):
    """Return the `processes` that are still running after `timeout` seconds."""
    _, alive = psutil.wait_procs(processes, timeout=timeout)
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@cache
def _build_empty_database():
    with tempfile.TemporaryDirectory() as directory:
        params = Params.model_validate(parse_yaml((ROOT / "params.yaml").read_bytes()) | {"root": directory})
        Tracker(params.paths, params.tracking)
        return (params.paths.runs / "mlflow.db").read_bytes()


class Project:
    """A project with two tiny trials, whose raw files are in the directory that PIXELSHOT_DATA names.

    Edit `params` or `experiment`, and call `save_params` to write params.yaml.
    """

    def __init__(self, directory, glyphs):
        self.root = directory / "my project"
        self.package_directory = directory / "code" / "pixelshot"
        self.package_directory.mkdir(parents=True)
        for package in ("models", "pipeline"):
            (self.package_directory / package).symlink_to(ROOT / package)
        shutil.copytree(glyphs / "raw", directory / "downloads" / "omniglot")
        (self.root / ".dvc").mkdir(parents=True)
        for name in ("dvc.yaml", ".dvcignore", ".gitignore", ".dvc/config", ".dvc/.gitignore"):
            shutil.copy(ROOT / name, self.root / name)

        for name in ("own_models.py", "models.py"):  # `models` must not be confused with pixelshot.models.
            shutil.copy(ROOT / "tests/helpers/own_models.py", self.root / name)

        self.environment = os.environ | {
            "PATH": f"{EXECUTABLE_DIRECTORY}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(self.package_directory.parent),
            "PIXELSHOT_DATA": "../downloads",
            "DVC_SITE_CACHE_DIR": str(directory / "dvc-site"),
            "PYTHONDONTWRITEBYTECODE": "",
            "OMP_NUM_THREADS": "1",
            "LOKY_MAX_CPU_COUNT": "1",  # Ray then reuses one worker. Each worker imports for several seconds.
            "SHELL": "/bin/sh",  # DVC runs its stages in this shell.
            "CXX": "no-such-compiler",
        }
        self.experiment = {
            "data": "omniglot",
            "shots": [2],
            "models": {
                name: {"architecture": dict(TINY_ARCHITECTURE)} for name in ("conditional", "attention")
            },
            "train": {"steps": 20, "batch_size": 4, "validations": 2},
        }
        source = {"source": "omniglot", "test_alphabets": ["Georgian"], "val_alphabets": ["Greek"]}
        self.params = {
            "profile": "test",
            "root": ".",
            "prepare": {"omniglot": source | {"url": "http://127.0.0.1:9"}},
            "sweep": {"experiments": {"omniglot": self.experiment}, "gpus_per_trial": 0},
            "report": {"concepts": 2, "samples": 2},
        }
        self.save_params()

    def save_params(self, directory="."):
        (self.root / directory / "params.yaml").write_text(yaml.safe_dump(self.params))

    def load_params(self, **options):
        return load_params(self.root / "params.yaml", **options)

    def enable_parallel_trials(self):
        self.environment["LOKY_MAX_CPU_COUNT"] = "2"

    def use_optional_photos(self):
        """Replace Omniglot with an optional ImageNet source, and write synthetic raw files for it."""
        Crops(source="crops", size=8, photos=80).write_raw_files(self.root.parent / "downloads")
        self.params["prepare"] = {"photos": {"source": "imagenet", "size": 8, "optional": True}}
        self.experiment |= {"data": "photos", "task": {"supports": "mirror"}, "shots": [1]}
        self.save_params()
        return self

    def configure_search(self, **search):
        """Save `search` as the project's only search, named `rate`, and return the loaded params."""
        self.params["sweep"]["searches"] = {"rate": {"experiment": "omniglot"} | search}
        self.save_params()
        return self.load_params()

    def prepare_dataset(self):
        with patch.dict(os.environ, PIXELSHOT_DATA=self.environment["PIXELSHOT_DATA"]):
            prepare_data(self.load_params(), "omniglot")
        return self

    def create_database(self):
        """Create an MLflow database without runs by copying, which is faster than MLflow's migrations."""
        (self.root / "runs").mkdir(exist_ok=True)
        (self.root / "runs/mlflow.db").write_bytes(_build_empty_database())
        return self

    def install_source_code(self):
        """Copy PixelShot's source code into the project, and import it from there, as in a checkout."""
        (self.root / "models.py").unlink()
        shutil.copy(ROOT / "__init__.py", self.root)
        for package in ("models", "pipeline"):
            shutil.copytree(ROOT / package, self.root / package, ignore=shutil.ignore_patterns("pretrained"))
        for name in SOURCE_ENTRIES:
            (self.package_directory / name).unlink(missing_ok=True)
            (self.package_directory / name).symlink_to(self.root / name)
        return self

    def commit_files(self):
        self.environment |= {
            f"GIT_{role}_{field}": "test" for role in ("AUTHOR", "COMMITTER") for field in ("NAME", "EMAIL")
        }
        self.run("sh", "-c", "git init --quiet && git add . && git commit --quiet --message=test", fork=False)
        return self

    def start(self, *command, fork=False):
        """Start `command` in a new session. With `fork`, the fork server runs every `pixelshot` command."""
        search_path = [*([str(start_fork_server())] if fork else []), self.environment["PATH"]]
        return subprocess.Popen(
            command,
            cwd=self.root,
            env=self.environment | {"PATH": os.pathsep.join(search_path)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *command, succeeds=True, fork=True):
        """Run `command`, check its exit code against `succeeds`, and return its stdout and stderr."""
        with self.start(*command, fork=fork) as process:
            output = process.communicate(timeout=600)[0]
        assert (process.returncode == 0) == succeeds, output
        return output

    def read_results(self, profile="test"):
        """Read the profile's results.csv, indexed by model."""
        path = self.root / "reports" / profile / "results.csv"
        return pd.read_csv(path, dtype={"trial": str}).set_index("model")

    def read_weights(self):
        """Return the bytes of each finished trial's weights file, by trial name."""
        records = read_records(self.root / "runs" / "test")
        return {
            record.trial.name: (directory / WEIGHTS_FILE).read_bytes()
            for directory, record in records.items()
        }

    def train_reference_weights(self):
        """Train every trial in this process without interruption. The result is like `read_weights`'s."""
        weights = {}
        for name, job in plan_jobs(self.load_params()).items():
            job = replace(job, directory=self.root.parent / "reference" / name)
            job.run(use_gpu=False, on_progress=lambda curve: None)
            weights[name] = (job.directory / WEIGHTS_FILE).read_bytes()
        return weights

    def open_tracker(self):
        params = self.load_params(check_models=False)
        return Tracker(params.paths, params.tracking)

    def query_parent_statuses(self):
        """Return the status of each parent run in MLflow, by run name."""
        runs = self.open_tracker().search_runs("tags.parent_of != ''")
        return {run.info.run_name: run.info.status for run in runs}

    def query_trial_statuses(self):
        """Return the sorted (model, status) pairs of the trials' runs in MLflow."""
        return sorted(
            (run.data.params["model"], run.info.status) for run in self.open_tracker().search_runs()
        )
