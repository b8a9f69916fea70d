"""Model names, import paths and parameter budgets."""

import pytest
import torch

from pixelshot.models import build


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("os:system", "not a subclass of DensityModel"),
        ("no_such_module:Net", "cannot be imported"),
        ("own_models:Absent", "cannot be imported"),
        ("pixelshot.models:AutoregressiveModel", "does not implement conditionals, pixel_order"),
    ],
)
def test_build_rejects_invalid_import_path(name, message):
    with pytest.raises(ValueError, match=message):
        build(name)


def test_build_rejects_unknown_name():
    with pytest.raises(ValueError, match="'atention'; choose from gated, dense, conditional"):
        build("atention")


@pytest.mark.parametrize("name", ["gated", "dense", "attention", "meta", "multiscale"])
@pytest.mark.parametrize("budget", [3_000_000, 500_000])
def test_budget_selects_nearest_width(name, budget):
    settings = {"head_planes": 16, "encoder_planes": 8, "layers": 9}
    with torch.device("meta"):
        model = build(name, budget=budget, **settings)
        neighbours = [build(name, planes=model.recipe["planes"] + step, **settings) for step in (-1, 1)]
    assert all(abs(model.parameter_count - budget) <= abs(m.parameter_count - budget) for m in neighbours)
    assert model.parameter_count == pytest.approx(budget, rel=0.1)


def test_build_rejects_unreachable_budget():
    with pytest.raises(ValueError, match="within 10% of a budget of 1,000"):
        build("attention", budget=1000)
