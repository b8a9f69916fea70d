"""Training step time against the reference and peer implementations, all with the papers' optimiser."""

from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from pixelshot.pipeline.training.device import DeviceConfig
from pixelshot.pipeline.training.optimizers import Optimizer
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.training.steps import STEPS_BEFORE_CAPTURE, build_train_step
from pixelshot.pipeline.utils.memory import disable_heap_trimming

import peer
import plain
from timing import (
    DEVICE,
    Workload,
    build_example,
    format_duration,
    format_speedup,
    measure_medians,
    measure_peak_megabytes,
    print_table,
)

SETTINGS = TrainingConfig(steps=100, optimizer="rmsprop", learning_rate=1e-4, schedule="constant")
SMALL_MULTISCALE = {
    "layers": 6,
    "upscaler_layers": 6,
    "planes": 32,
    "head_planes": 64,
    "encoder_planes": 16,
    "embedding": 32,
}
GATED_CASE = "Gated, 12 layers of 24"
CASES = {
    "Attention, 4 shots": partial(build_example, "attention", 32),
    GATED_CASE: partial(build_example, "gated", 32, shape=(1, 26, 26), layers=12, planes=24),
    "Dense, 110k": partial(build_example, "dense", 32),
    "Multiscale, the paper's size, batch 4": partial(build_example, "multiscale", 4),
    "Multiscale, of `small`'s size": partial(build_example, "multiscale", 32, **SMALL_MULTISCALE),
    "Attention Multiscale, of `small`'s size": partial(
        build_example, "attention-multiscale", 32, **SMALL_MULTISCALE
    ),
    "Meta, 4 shots": partial(build_example, "meta", 32),
    "Context, 4 episodes of 9": partial(build_example, "context", 4),
}


def build_pixelshot_step(case: str, bfloat16: bool, compiled: bool = True) -> Workload:
    model, episodes = CASES[case]()
    optimizer = Optimizer(model, SETTINGS)
    optimizer.set_learning_rate(0)
    return partial(build_train_step(model, optimizer, DeviceConfig(DEVICE, bfloat16), compiled), episodes)


def build_reference_step(case: str) -> Workload:
    model, episodes = CASES[case]()
    return build_eager_step(
        model, lambda: -plain.compute_log_prob(model, episodes).mean() / episodes.images[0].numel()
    )


def build_eager_step(model: torch.nn.Module, loss: Workload) -> Workload:
    optimizer = torch.optim.RMSprop(model.parameters(), SETTINGS.learning_rate)

    def step() -> None:
        loss().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def build_baselines(case: str) -> dict[str, Workload]:
    baselines = {} if case.startswith("Context") else {"Reference": build_reference_step(case)}
    if case == GATED_CASE and (peer_model := peer.build_gated_pixelcnn()):
        x = CASES[case]()[1].images.float()
        baselines["pytorch-generative"] = build_eager_step(
            peer_model, lambda: F.binary_cross_entropy_with_logits(peer_model(x), x)
        )
    return baselines


def measure_matmul_rate(dtype: torch.dtype) -> float:
    side = 8192 if DEVICE.type == "cuda" else 2048
    x = torch.randn(side, side, dtype=dtype, device=DEVICE)
    return 2 * side**3 / measure_medians(lambda: x @ x)[0]


def iterate_rows(rate: float) -> Iterator[list[str]]:
    for case in CASES:
        baselines, warm_ups = build_baselines(case), 1 if DEVICE.type == "cpu" else STEPS_BEFORE_CAPTURE + 1
        bfloat16_seconds, float32_seconds, *baseline_seconds = measure_medians(
            build_pixelshot_step(case, True),
            build_pixelshot_step(case, False),
            *baselines.values(),
            warm_ups=warm_ups,
        )
        with FlopCounterMode(display=False) as counter:
            build_pixelshot_step(case, True, compiled=False)()
        utilisation = f"{counter.get_total_flops() / bfloat16_seconds / rate:.0%}"
        comparisons = [
            [
                name,
                format_duration(t),
                format_speedup(t, bfloat16_seconds),
                format_speedup(t, float32_seconds),
            ]
            for name, t in zip(baselines, baseline_seconds, strict=True)
        ]
        for cells in comparisons or [[""] * 4]:
            yield [
                case,
                format_duration(bfloat16_seconds),
                format_duration(float32_seconds),
                utilisation,
                *cells,
            ]


def main() -> None:
    disable_heap_trimming()  # Matches the training loop, and also speeds up the baselines.
    rate = measure_matmul_rate(torch.bfloat16)
    header = [
        "Step",
        "bfloat16",
        "float32",
        "Fraction of matmul rate",
        "Baseline",
        "Baseline time",
        "Speedup",
        "Speedup in float32",
    ]
    print_table("Training", header, iterate_rows(rate))
    case = next(iter(CASES))
    megabytes = (
        measure_peak_megabytes(build_pixelshot_step, case, True, False),
        measure_peak_megabytes(build_reference_step, case),
    )
    print(f"\nThe matmul rate is {rate / 1e9:,.0f} GFLOP/s in bfloat16.")
    print(f"{case} takes {megabytes[0]:,.0f} MB, and the reference {megabytes[1]:,.0f} MB.")


if __name__ == "__main__":
    main()
