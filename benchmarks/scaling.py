"""Time per pixel across shapes, batch sizes and support set sizes that were not used for tuning."""

import math
from collections.abc import Iterator
from functools import partial

import torch

from timing import build_example, format_duration, measure_medians, print_table

DRAWING, PHOTO = {"shape": (1, 26, 26)}, {"levels": 256, "shots": 1}
CASES = [
    *((count, DRAWING | {"shots": 4}) for count in (1, 7, 100, 1024)),
    *((32, DRAWING | {"shots": shots}) for shots in (1, 19)),
    *((4, PHOTO | {"shape": shape}) for shape in ((3, 15, 21), (3, 37, 29), (3, 64, 64))),
]


def iterate_rows() -> Iterator[list[object]]:
    for name in ("attention", "context"):
        for count, settings in CASES:
            model, (images, support, _) = build_example(name, count, **settings)
            workloads = partial(model.log_prob, images, support[0]), partial(model.sample, count, support[0])
            times = measure_medians(*workloads, rounds=1 if count > 100 else 3, warm_ups=0)
            pixels = count * math.prod(model.shape[1:])
            cells = (f"{format_duration(time)} ({1e6 * time / pixels:.0f})" for time in times)
            yield [name, "x".join(map(str, model.shape)), count, support.shape[1], *cells]


@torch.no_grad()
def main() -> None:
    header = ["Model", "Shape", "Images", "Supports", "Scoring (µs per pixel)", "Sampling (µs per pixel)"]
    print_table("Other sizes", header, iterate_rows())


if __name__ == "__main__":
    main()
