"""Selection of the checks, and of their image sizes, that `pixelshot check` runs on a model."""

import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Literal, NamedTuple

import torch

from pixelshot.models import checks
from pixelshot.models.base import AutoregressiveModel, DensityModel
from pixelshot.models.factory import build

PAIRWISE_SIZE = (4, 4)  # (H, W) at which every pair of dimensions is checked.
ENUMERATED_SIZE = (2, 3)  # (H, W) at which every possible image is scored.
MAX_ENUMERATED_IMAGES = 2**12
BOUND_TOLERANCE = 1.001  # A bound may sum to less than 1, and a stochastic estimate to more than 1.


class CheckResult(NamedTuple):
    status: Literal["passed", "FAILED", "skipped"]
    description: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.status:<8}{self.description}" + (f": {self.detail}" if self.detail else "")


def run_checks(model: DensityModel) -> Iterator[CheckResult]:
    """Check perturbed copies of `model`: at its shape, and exhaustively at smaller shapes if possible."""
    perturbed = _perturb_model(model)
    yield _run_check(checks.check_scores, perturbed, "log-probabilities are consistent")
    if isinstance(perturbed, AutoregressiveModel):
        yield _run_check(
            checks.check_causality_at_cuts, perturbed, "no pixel depends on itself or a later pixel"
        )
        exhaustive_checks = {
            "no pixel depends on itself or a later pixel": checks.check_causality,
            "the sampler matches the conditionals": checks.check_sampler,
        }
        for description, check in exhaustive_checks.items():
            yield _run_resized_check(
                check, model.recipe | {"shape": (model.shape[0], *PAIRWISE_SIZE)}, description
            )

    is_enumerable = model.levels ** (ENUMERATED_SIZE[0] * ENUMERATED_SIZE[1]) <= MAX_ENUMERATED_IMAGES
    enumerated_recipe = model.recipe | {
        "shape": (1, *ENUMERATED_SIZE),
        "levels": model.levels if is_enumerable else 3,
    }
    check = partial(checks.check_normalisation, tolerance=BOUND_TOLERANCE if model.is_bound else 1e-3)
    yield _run_resized_check(
        check, enumerated_recipe, f"image probabilities sum to {'less than 2' if model.is_bound else 1}"
    )


def _perturb_model(model: DensityModel) -> DensityModel:
    """Randomise the weights, except for a bound: it would approach 0, and any defect would pass."""
    return model.eval() if model.is_bound else checks.randomise_weights(model, dtype=torch.float32)


def _run_resized_check(check: Callable[[Any], None], recipe: dict[str, Any], description: str) -> CheckResult:
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model = _perturb_model(build(**recipe))
        with torch.no_grad():
            model(checks.sample_random_episodes(model, 1))
    except Exception as error:
        return CheckResult(
            "skipped", description, f"the model does not run at {_format_shape(recipe['shape'])}: {error}"
        )
    return _run_check(check, model, description)


def _run_check(check: Callable[[Any], None], model: DensityModel, description: str) -> CheckResult:
    description = f"{description}, at {_format_shape(model.shape)}"
    try:
        check(model)
    except checks.CheckError as error:
        return CheckResult("FAILED", description, str(error))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frame = next(
            frame for frame in reversed(frames) if "site-packages" not in frame.filename or frame is frames[0]
        )
        return CheckResult(
            "FAILED", description, f"{user_frame.filename}, line {user_frame.lineno}, raised {error!r}"
        )
    return CheckResult("passed", description)


def _format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
