"""Overhead of Ray, MLflow and DVC, and its scaling with the number of trials."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from joblib import cpu_count

from pixelshot.pipeline.commands.init import create_project
from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.tracking.tracker import Tracker
from pixelshot.pipeline.training.record import RECORD_FILE, read_curve, read_records

from commands import PIXELSHOT, run_command
from timing import Workload, format_duration, measure_medians, measure_seconds, print_table

TRIALS_PER_CORE, SHORT_TRIAL_COUNT, SEGMENT_COUNT = 2, 200, 4
ONE_MINUTE_TRAINING = {"steps": 500, "batch_size": 32, "validations": 2, "val_episodes": 64}
SHORT_TRAINING = {"steps": 20, "batch_size": 2, "validations": 2, "val_episodes": 4}
TINY_ARCHITECTURE = {"layers": 2, "planes": 4, "head_planes": 4, "encoder_planes": 4, "embedding": 4}
BASELINE_SCRIPT = """
import sys
from pixelshot.pipeline.cli import app
for name in sys.argv[1:]:
    app(["trial", name], standalone_mode=False)
"""


def prepare_project(
    directory: Path, trial_count: int, train: dict[str, int], architecture: dict[str, int]
) -> Path:
    experiment: dict[str, Any] = {
        "data": "glyphs",
        "shots": [4],
        "seeds": list(range(trial_count)),
        "train": train,
    }
    params = {
        "profile": "timed",
        "root": ".",
        "prepare": {"glyphs": {"source": "glyphs", "characters": 4, "drawings": 10}},
        "sweep": {
            "experiments": {
                "glyphs": experiment | {"models": {"conditional": {"architecture": architecture}}}
            },
            "gpus_per_trial": 0,
        },
        "report": {},
    }
    create_project(directory, "demo")
    (directory / "params.yaml").write_text(yaml.safe_dump(params))
    run_command(directory, "dvc", "repro", "prepare")
    return directory


def measure_overhead(directory: Path) -> Iterator[list[str]]:
    """Compare sweeps with a baseline of one process per core, each running its trials sequentially."""
    trial_count, core_count = TRIALS_PER_CORE * cpu_count(), cpu_count()
    prepare_project(directory, trial_count, ONE_MINUTE_TRAINING, {})
    names = [f"glyphs-conditional-4shot-seed{seed}" for seed in range(trial_count)]

    def run_baseline() -> None:
        with ThreadPoolExecutor(core_count) as pool:
            list(
                pool.map(
                    lambda core: run_command(
                        directory, sys.executable, "-c", BASELINE_SCRIPT, *names[core::core_count]
                    ),
                    range(core_count),
                )
            )

    def run_without_cache(workload: Workload) -> None:
        shutil.rmtree(directory / "runs", ignore_errors=True)
        workload()

    run_dvc_sweep = partial(run_command, directory, "dvc", "repro", "sweep")
    workloads = (
        partial(run_without_cache, run_baseline),
        partial(run_without_cache, partial(run_command, directory, PIXELSHOT, "sweep")),
    )
    baseline_seconds, sweep_seconds = measure_medians(*workloads, rounds=3, warm_ups=0)
    times = {
        "Baseline": baseline_seconds,
        "`pixelshot sweep`": sweep_seconds,
        "`dvc repro sweep`": measure_seconds(partial(run_without_cache, run_dvc_sweep)),
    }
    yield from (
        [name, format_duration(time), f"{time / baseline_seconds:.2f}x"] for name, time in times.items()
    )
    yield ["`dvc repro sweep`, up to date", format_duration(measure_seconds(run_dvc_sweep)), ""]


def measure_throughput(directory: Path) -> Iterator[list[object]]:
    """Yield the time per trial and the metric mismatches for each segment, in order of completion."""
    prepare_project(directory, SHORT_TRIAL_COUNT, SHORT_TRAINING, TINY_ARCHITECTURE)
    run_command(directory, PIXELSHOT, "sweep")
    params = load_params(directory / "params.yaml")
    tracker, records = Tracker(params.paths, params.tracking), read_records(params.paths.store)
    runs = list(tracker.search_runs())
    assert len(runs) == len(records) == SHORT_TRIAL_COUNT
    by_key = {mlflow_run.data.tags["trial"]: mlflow_run for mlflow_run in runs}

    def count_metric_mismatches(trial: Path) -> int:
        record = records[trial]
        mlflow_run = by_key[record.key]
        count = int(mlflow_run.data.metrics.get("test_nll") != record.scores[4].test_nll)
        for name in ("loss", "val_nll"):
            history = tracker.client.get_metric_history(mlflow_run.info.run_id, f"curve/{name}")
            steps = [point["step"] for point in read_curve(trial) if name in point]
            count += sorted(point.step for point in history) != steps
        return count

    end_times = {trial: (trial / RECORD_FILE).stat().st_mtime for trial in records}
    for i, segment in enumerate(
        np.array_split(np.array(sorted(end_times, key=end_times.__getitem__)), SEGMENT_COUNT)
    ):
        trial_seconds = (end_times[segment[-1]] - end_times[segment[0]]) / (len(segment) - 1)
        yield [
            f"{i * len(segment) + 1} to {(i + 1) * len(segment)}",
            format_duration(trial_seconds),
            sum(map(count_metric_mismatches, segment)),
        ]


def main() -> None:
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as temp_directory:
        print_table(
            "One-minute trials", ["Command", "Time", "Ratio"], measure_overhead(Path(temp_directory, "few"))
        )
        print_table(
            "Tiny trials",
            ["Trials", "Time per trial", "Missing or duplicate metrics"],
            measure_throughput(Path(temp_directory, "many")),
        )


if __name__ == "__main__":
    main()
