"""The checks detect deliberately injected defects."""

import pytest
import torch

from pixelshot.models import build, checks, sampling
from pixelshot.models.layers.conv import Cache


@pytest.fixture
def model():
    torch.manual_seed(0)
    return checks.randomise_weights(build("attention", shape=(1, 3, 3), layers=2))


@pytest.mark.parametrize("shift", ["shift_down", "shift_right"])
@pytest.mark.parametrize("check", [checks.check_causality, checks.check_normalisation])
def test_checks_detect_causality_violation(model, shift, check, monkeypatch):
    monkeypatch.setattr(sampling, shift, lambda x: x)
    with pytest.raises(checks.CheckError):
        check(model)


def test_check_no_blind_spot_detects_zeroed_taps(model):
    for layer in model.trunk.layers:
        conv = layer.vertical
        conv.weight.data.unflatten(1, (*conv.kernel, -1))[:, :, conv.left + 1 :] = 0
    with pytest.raises(checks.CheckError, match=r"\(0, 1, 0\) ignores \(0, 0, 1\)"):
        checks.check_no_blind_spot(model)


def test_check_sampler_detects_cleared_cache(monkeypatch):
    model = checks.randomise_weights(build("conditional", shape=(1, 6, 6), levels=256, layers=2))
    monkeypatch.setattr(Cache, "advance_row", lambda cache: cache.__init__(cache.width))
    with pytest.raises(checks.CheckError, match="differ from the naive sampler"):
        checks.check_sampler(model)
