"""Timing, memory measurement and table output for the benchmarks."""

import re
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch

from pixelshot.models import DensityModel, Episodes, build
from pixelshot.pipeline.report.render import markdown

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ROUNDS = 15 if DEVICE.type == "cuda" else 5
Workload = Callable[[], object]


def measure_seconds(workload: Workload) -> float:
    start_time = time.perf_counter()
    workload()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


def measure_medians(*workloads: Workload, rounds: int = ROUNDS, warm_ups: int = 1) -> list[float]:
    """Return the median seconds of each of `workloads`, interleaved so that drift affects all equally."""
    times = [[measure_seconds(workload) for workload in workloads] for _ in range(warm_ups + rounds)]
    return [statistics.median(column) for column in zip(*times[warm_ups:], strict=True)]


def measure_peak_megabytes(prepare: Callable[..., Workload], *arguments: Any) -> float:
    """Return the peak memory increase of the workload that `prepare` builds; on a CPU, in a subprocess."""
    if DEVICE.type == "cuda":
        workload = prepare(*arguments)
        initial_memory = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        workload()
        return (torch.cuda.max_memory_allocated() - initial_memory) / 1e6
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure_rss_increase, prepare, *arguments).result()


def _measure_rss_increase(prepare: Callable[..., Workload], *arguments: Any) -> float:
    def read_megabytes(field: str) -> float:
        return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6

    workload = prepare(*arguments)
    initial_memory = read_megabytes("VmRSS")
    workload()
    return read_megabytes("VmHWM") - initial_memory


def build_example(name: str, count: int, **settings: Any) -> tuple[DensityModel, Episodes]:
    """Build an untrained model and `count` random episodes with its training support set size."""
    torch.manual_seed(0)
    model = build(name, **settings).enable_fast_path()
    pixels = torch.randint(model.levels, (count, 1 + model.recipe["shots"], *model.shape)).byte()
    return model.to(DEVICE), Episodes(pixels[:, 0], pixels[:, 1:] if pixels.shape[1] > 1 else None).to(DEVICE)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n## {title}\n\n{markdown.render_table(header, [])}")
    for row in rows:
        print(markdown.render_table(row, []).splitlines()[0], flush=True)


def format_duration(seconds: float) -> str:
    if seconds < 1:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 1000 else f"{seconds:,.0f} s"


def format_speedup(baseline_seconds: float, seconds: float) -> str:
    speedup = baseline_seconds / seconds
    return f"{speedup:.1f}x" if speedup < 100 else f"{speedup:,.0f}x"
