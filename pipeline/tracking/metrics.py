"""The metrics and artifacts of an MLflow run."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Metric

from pixelshot.pipeline.tracking.entries import RunEntry
from pixelshot.pipeline.training.record import SAMPLES_FILE, WEIGHTS_FILE, Trial

STEPS_DONE = "steps_done"  # The last logged step, so that a resumed trial logs no step twice.

Curve = list[dict[str, float]]


def build_curve_metrics(trial: Trial, curve: Curve, after_step: float) -> list[Metric]:
    metrics, start = [], {"step": 0.0, "seconds": 0.0}
    for previous, point in pairwise([start, *curve]):
        if point["step"] > after_step:
            values: dict[str, float] = {name: point[name] for name in ("loss", "val_nll") if name in point}
            values |= _compute_throughput(
                trial, point["step"] - previous["step"], point["seconds"] - previous["seconds"]
            )
            metrics += [
                _build_metric(f"curve/{name}", value, point["step"]) for name, value in values.items()
            ]
    return metrics and [*metrics, _build_metric(STEPS_DONE, curve[-1]["step"], curve[-1]["step"])]


def build_final_metrics(entry: RunEntry, logged: dict[str, float]) -> list[Metric]:
    """Return the metrics of `entry` that are missing from `logged`, or differ from it."""
    summary = dict(entry.metrics)
    if entry.curve:
        steps = entry.curve[-1]["step"]
        summary |= {"steps": steps} | _compute_throughput(entry.trial, steps, entry.seconds)
    new_metrics = [_build_metric(name, value) for name, value in summary.items() if logged.get(name) != value]
    return [
        *build_curve_metrics(entry.trial, entry.curve, after_step=logged.get(STEPS_DONE, 0)),
        *new_metrics,
    ]


def log_artifacts(client: MlflowClient, run_id: str, directory: Path, with_samples: bool) -> None:
    if with_samples and (directory / SAMPLES_FILE).exists():
        client.log_artifact(run_id, str(directory / SAMPLES_FILE))
    if (directory / WEIGHTS_FILE).exists():
        from pixelshot.pipeline.tracking.flavor import save_model  # Slow to import.

        with tempfile.TemporaryDirectory() as temp_directory:
            save_model(directory / WEIGHTS_FILE, Path(temp_directory, "model"))
            client.log_artifacts(run_id, temp_directory)


def _compute_throughput(trial: Trial, steps: float, seconds: float) -> dict[str, float]:
    return {"episodes_per_second": steps * trial.train.batch_size / seconds} if seconds > 0 else {}


def _build_metric(name: str, value: float, step: float = 0) -> Metric:
    return Metric(name, value, int(time.time() * 1000), int(step))
