"""Sampling and scoring time in float32."""

import math
from collections.abc import Iterator
from functools import partial

import torch

from pixelshot.models import Episodes, load
from pixelshot.models.pixelcnn import PixelCNN

import peer
import plain
from timing import DEVICE, build_example, format_duration, format_speedup, measure_medians, print_table

COLOUR = {"shape": (3, 24, 24), "levels": 256, "shots": 1, "layers": 8, "planes": 32, "head_planes": 64}
REFERENCE_BATCH_SIZE = 200 if DEVICE.type == "cuda" else 8  # On a CPU, larger batches are no faster.
REFERENCE_IMAGE_COUNT = 200  # The reference scores this many images; its time is extrapolated to 1,000.


def measure_sampling() -> Iterator[list[str]]:
    """Time the samplers. A naive sampler's time is one forward pass multiplied by the pixel count."""
    for count in (1, 64) if (peer_model := peer.build_gated_pixelcnn()) else ():
        model, episodes = build_example("gated", count, shape=(1, 26, 26), layers=12, planes=24)
        cached_seconds, pass_seconds = measure_medians(
            partial(model.sample, count), partial(peer_model, episodes.images.float())
        )
        yield format_row(f"Gated, {count}", cached_seconds, "pytorch-generative", 26 * 26 * pass_seconds)

    pretrained = load("omniglot", DEVICE).enable_fast_path()
    drawings = pretrained.sample(64, pretrained.sample(1, seed=0), seed=0)
    cases = {
        "Attention": build_example("attention", 64),
        "Meta": build_example("meta", 64),
        "Context, pretrained": (pretrained, Episodes(drawings, drawings[None, :4])),
        "Attention, 24x24 in colour": build_example("attention", 64, **COLOUR),
    }
    for name, (model, (images, support, _)) in cases.items():
        # A naive sampler would adapt Meta's weights only once, so its pass uses the inner network.
        net, net_support = (model.net, None) if name == "Meta" else (model, support[:1])
        passes = {"One PixelShot pass per pixel": partial(net.log_prob, images, net_support)}
        if isinstance(net, PixelCNN):
            passes["One reference pass per pixel"] = partial(score_with_reference, net, images, net_support)
        cached_seconds, *times = measure_medians(
            partial(model.sample, 64, support[0]), *passes.values(), rounds=5
        )
        for baseline, pass_seconds in zip(passes, times, strict=True):
            yield format_row(
                f"{name}, 64", cached_seconds, baseline, math.prod(model.shape[1:]) * pass_seconds
            )


def measure_scoring() -> Iterator[list[str]]:
    model, (images, support, _) = build_example("attention", 1000)

    workloads = (
        partial(model.log_prob, images, support[0]),
        partial(score_with_reference, model, images[:REFERENCE_IMAGE_COUNT], support[:1]),
    )
    seconds, reference_seconds = measure_medians(*workloads, rounds=3)
    yield format_row(
        "Attention, 1,000", seconds, "Reference", reference_seconds * len(images) / REFERENCE_IMAGE_COUNT
    )


def score_with_reference(model: PixelCNN, images: torch.Tensor, support: torch.Tensor | None) -> None:
    for batch in images.split(REFERENCE_BATCH_SIZE):
        plain.compute_log_prob(model, Episodes(batch, support))


def format_row(case: str, seconds: float, baseline: str, baseline_seconds: float) -> list[str]:
    return [
        case,
        format_duration(seconds),
        baseline,
        format_duration(baseline_seconds),
        format_speedup(baseline_seconds, seconds),
    ]


@torch.no_grad()
def main() -> None:
    header = ["Model, images", "Time", "Baseline", "Baseline time", "Speedup"]
    print_table("Sampling", header, measure_sampling())
    print_table("Scoring against one support set", header, measure_scoring())


if __name__ == "__main__":
    main()
