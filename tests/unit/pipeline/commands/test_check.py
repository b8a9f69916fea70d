"""Parsing the arguments of `pixelshot check`."""

import pytest

from pixelshot.pipeline.commands.check import resolve_model
from pixelshot.pipeline.errors import PipelineError


@pytest.mark.parametrize("value", ["1e-3", "1.0e-3", "0.001"])
def test_resolve_model_parses_float_setting(value):
    assert resolve_model("meta", [f"inner_rate={value}"]).inner_rate == 0.001


@pytest.mark.parametrize("setting", ["unknown=1", "layers=[2"])
def test_resolve_model_rejects_invalid_setting(setting):
    with pytest.raises(PipelineError) as error:
        resolve_model("meta", [setting])
    assert f"meta cannot be built with {setting}" in str(error.value)


def test_resolve_model_rejects_settings_for_weights_file():
    with pytest.raises(PipelineError, match=r"--set is not valid for model\.safetensors"):
        resolve_model("model.safetensors", ["layers=2"])
