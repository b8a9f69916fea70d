"""Estimate the `paper` profile's cost: FLOPs counted on the meta device, divided by assumed rates."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch.utils.flop_counter import FlopCounterMode

from pixelshot.models import Episodes, build
from pixelshot.pipeline.config.experiments import Experiment, Variant
from pixelshot.pipeline.config.loader import load_params

from timing import print_table

CORE_RATE = 150e9  # FLOP/s: a third of the matmul rate, approximately what training.py measures.
# Assumed. Kernel launch overhead bounds a small model's step time.
GPU_RATE, GPU_MIN_STEP_SECONDS = 100e12, 0.02
SHAPES = {
    "omniglot": (1, 26, 26),
    "mnist": (1, 28, 28),
    "imagenet24": (3, 24, 24),
    "imagenet48": (3, 48, 48),
    "products": (3, 32, 32),
}


def count_step_flops(experiment: Experiment, data: str, variant: Variant) -> float:
    """Count the FLOPs of convolutions and matrix products in one forward and backward pass."""
    shape, shots, classes = SHAPES[data], variant.shots[-1], 10 * experiment.task.labels
    task_settings = {
        "shape": shape,
        "levels": 2 if shape[0] == 1 else 256,
        "shots": shots,
        "classes": classes,
    }
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        model = build(variant.model, budget=variant.budget, **task_settings, **variant.architecture)
        pixels, label = torch.empty(1, 1 + shots, *shape, dtype=torch.uint8), torch.empty(1, dtype=torch.long)
        model.loss(
            Episodes(pixels[:, 0], pixels[:, 1:] if shots else None, label if classes else None)
        ).backward()
    return counter.get_total_flops() * experiment.get_training_config(variant.alias).batch_size


def iterate_rows() -> Iterator[list[object]]:
    sweep = load_params(Path(__file__).parents[1] / "profiles/paper/params.yaml").sweep
    for name, experiment in sweep.experiments.items():
        trials = [
            (experiment.get_training_config(variant.alias).steps, count_step_flops(experiment, data, variant))
            for data, variant, _ in experiment.iterate_trials()
        ]
        flops = sum(steps * step_flops for steps, step_flops in trials)
        gpu_seconds = sum(
            steps * max(step_flops / GPU_RATE, GPU_MIN_STEP_SECONDS) for steps, step_flops in trials
        )
        hours = f"{flops / CORE_RATE / 3600:,.0f}", f"{gpu_seconds / 3600:.1f}"
        yield [name, len(trials), f"{flops / 1e15:,.0f}", *hours]


if __name__ == "__main__":
    print_table(
        "The paper profile", ["Experiment", "Trials", "PFLOP", "Core hours", "GPU hours"], iterate_rows()
    )
