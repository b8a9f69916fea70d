"""Checks that a model is a normalised, causal distribution, and that its sampler matches its scores.

Each check raises `CheckError` on failure. Most run one forward pass per dimension, so use a small `shape`.
"""

import copy
from itertools import product

import torch
from torch import Tensor

from pixelshot.models.base import (
    AutoregressiveModel,
    DensityModel,
    Episodes,
    SamplingInputs,
    compute_log_likelihood,
)


class CheckError(Exception):
    pass


def randomise_weights[Model: DensityModel](
    model: Model, seed: int = 0, dtype: torch.dtype = torch.float64
) -> Model:
    """Return a copy of `model` with noise on every weight, so that zero initialisation masks no defect."""
    model = copy.deepcopy(model).to(dtype).eval()
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for weight in model.parameters():
            scale = weight[0].numel() ** -0.5 if weight.dim() > 1 else 0.3
            weight.add_(scale * torch.randn(weight.shape, generator=generator).to(weight))
    return model


def sample_random_episodes(model: DensityModel, count: int, seed: int = 0) -> Episodes:
    generator = torch.Generator().manual_seed(seed)
    shots = min(model.shot_counts, key=lambda shots: abs(shots - 2))
    pixels = torch.randint(model.levels, (count, 1 + shots, *model.shape), generator=generator).byte()
    label = torch.randint(model.classes, (count,), generator=generator) if model.classes else None
    return Episodes(pixels[:, 0], pixels[:, 1:] if shots else None, label).to(model.device)


@torch.no_grad()
def compute_dependencies(model: AutoregressiveModel, seed: int = 0) -> Tensor:
    """Return bool [D,D]: whether changing dimension i of a random image changes conditional j."""
    image, support, label = sample_random_episodes(model, 1, seed)
    dimension_count = image.numel()
    # Batches of equal shape round identically, so any difference is a dependency.
    unchanged = image.flatten().repeat(dimension_count, 1)
    changed = unchanged.clone()
    changed.diagonal().copy_((image.flatten().long() + model.levels // 2) % model.levels)
    original_log_probs, perturbed_log_probs = (
        model.conditionals(Episodes(images.view(dimension_count, *model.shape), support, label))
        for images in (unchanged, changed)
    )
    return (original_log_probs != perturbed_log_probs).any(-1).flatten(1).cpu()


def check_causality(model: AutoregressiveModel, seed: int = 0) -> None:
    """Check that no conditional depends on its own dimension or on a later one.

    Args:
        model: Model to check. The cost is two forward passes with batch size C * H * W.
        seed: Seed of the random image, support set and label.

    Raises:
        CheckError: If a conditional depends on a dimension that does not precede it in `pixel_order`.
    """
    order = model.pixel_order().flatten()
    leaks = compute_dependencies(model, seed) & (order[:, None] >= order)
    _raise_on_violation(leaks, model, "depends on {}, which does not precede it")


@torch.no_grad()
def check_causality_at_cuts(model: AutoregressiveModel, seed: int = 0, cut_count: int = 32) -> None:
    """Check causality at any image size, by changing all dimensions from each of `cut_count` steps on."""
    image, support, label = sample_random_episodes(model, 1, seed)
    order = model.pixel_order().to(model.device)
    steps = order.unique()
    shuffled = torch.randperm(len(steps), generator=torch.Generator().manual_seed(seed))
    original_log_probs = model.conditionals(Episodes(image, support, label))[0]
    for step in (steps[0], steps[-1], *steps[shuffled[:cut_count]]):
        changed = image.where(order < step, ((image.long() + model.levels // 2) % model.levels).byte())
        perturbed_log_probs = model.conditionals(Episodes(changed, support, label))[0]
        if (leaks := (original_log_probs != perturbed_log_probs).any(-1) & (order <= step)).any():
            output = tuple(leaks.nonzero()[0].tolist())
            raise CheckError(f"(channel, row, column) {output} depends on a value that does not precede it")


@torch.no_grad()
def check_scores(model: DensityModel, seed: int = 0) -> None:
    """Check that scores are finite, batch-independent, and the product of the conditionals, if any."""
    episodes = sample_random_episodes(model, 3, seed)
    other_images = torch.cat([episodes.images[:1], sample_random_episodes(model, 2, seed + 1).images])

    def score_images(images: Tensor) -> Tensor:
        with torch.random.fork_rng(devices=[]):  # A stochastic estimate needs the same noise on every call.
            torch.manual_seed(seed)
            return model(episodes._replace(images=images))

    scores = score_images(episodes.images)
    if scores.shape != (3,) or not scores.isfinite().all():
        raise CheckError(f"expected 3 finite scores for 3 images, got {scores.tolist()}")
    if not torch.isclose(scores[0], other_score := score_images(other_images)[0], rtol=1e-5):
        raise CheckError(
            f"an image's score depends on the other images of its batch: {scores[0]:g} and {other_score:g}"
        )
    if isinstance(model, AutoregressiveModel):
        conditionals = model.conditionals(episodes)
        if not (error := conditionals.logsumexp(-1).abs().max()) < 1e-3:
            raise CheckError(f"a conditional's probabilities do not sum to 1: |log sum| is {error:g}")
        expected = compute_log_likelihood(conditionals, episodes.images)
        if not torch.allclose(scores, expected, rtol=1e-3):
            raise CheckError(
                "an image's score is not the product of its conditionals: "
                f"got {scores.tolist()}, expected {expected.tolist()}"
            )


def check_no_blind_spot(model: AutoregressiveModel, seed: int = 0) -> None:
    order = model.pixel_order()
    coordinates = _get_coordinates(model)[:, 1:]  # [D,2]
    distance = (coordinates[:, None] - coordinates).abs().amax(-1)
    # Pixels that are sampled in parallel need not depend on each other's earlier channels.
    first_step, order = order.amin(0).expand_as(order).flatten(), order.flatten()
    is_preceding = torch.where(distance == 0, order[:, None] < order, first_step[:, None] < first_step)
    blind_spots = ~compute_dependencies(model, seed) & is_preceding & (distance <= model.reach)
    _raise_on_violation(blind_spots, model, "ignores {}, which precedes it and is within reach")


@torch.no_grad()
def check_normalisation(model: DensityModel, seed: int = 0, tolerance: float = 1e-5) -> None:
    """Check that the probabilities of all images sum to 1 within `tolerance`, which covers sampling error."""
    size = torch.Size(model.shape).numel()
    if model.levels**size > 2**16:
        raise ValueError(f"shape {model.shape} has {model.levels}**{size} images; the maximum is 2**16")
    images = torch.tensor(list(product(range(model.levels), repeat=size)), dtype=torch.uint8)
    _, support, label = sample_random_episodes(model, 1, seed)
    total = model.log_prob(images.view(-1, *model.shape), support, label=label).exp().sum().item()
    if not abs(total - 1) < tolerance:
        raise CheckError(f"the probabilities of all images sum to {total}, not 1")


@torch.no_grad()
def check_sampler(model: AutoregressiveModel, seed: int = 0) -> None:
    """Check that the model's sampler matches the naive full-pass sampler on the same noise."""
    images, support, label = sample_random_episodes(model, 3, seed)
    noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(seed)).to(model.device)
    images = AutoregressiveModel.run_sampler(model, SamplingInputs(noise), support, label)
    if mismatch_count := int((model.decode_noise(noise, support, label) != images).sum()):
        raise CheckError(
            f"samples differ from the naive sampler's in {mismatch_count} of {images.numel()} dimensions"
        )


def _get_coordinates(model: DensityModel) -> Tensor:
    """Return each dimension's (channel, row, column): [D,3]."""
    return torch.ones(model.shape).nonzero()


def _raise_on_violation(violations: Tensor, model: DensityModel, message_template: str) -> None:
    if violations.any():
        source, output = (
            tuple(coordinate) for coordinate in _get_coordinates(model)[violations.nonzero()[0]].tolist()
        )
        raise CheckError(f"(channel, row, column) {output} {message_template.format(source)}")
