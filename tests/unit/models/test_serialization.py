"""Resolving and migrating weights files, and rejecting damaged and oversized ones."""

import json
import subprocess
import sys
from functools import cache

import pytest
import torch
from own_models import Rows
from safetensors import safe_open
from safetensors.torch import save_file
from small_models import build_small_model

from pixelshot.models import CATALOG, allocation, build, load, save, serialization
from pixelshot.models.factory import resolve_recipe

MODEL = build_small_model("gated", layers=2, planes=4)
WEIGHTS = dict(MODEL.state_dict())
HEADER = {"version": 1, "recipe": MODEL.recipe, "preprocessing": {}}


def test_pretrained_name_takes_precedence_over_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(serialization, "PRETRAINED_DIRECTORY", tmp_path)
    save(MODEL, "omniglot.safetensors")
    save(build_small_model("dense"), "omniglot")
    assert [load(name).recipe["name"] for name in ("omniglot", "./omniglot")] == ["gated", "dense"]


@pytest.mark.parametrize("name", ["omniglott", "."])
def test_missing_file_error_lists_pretrained_models(name):
    with pytest.raises(FileNotFoundError, match=f"no weights file {name}; pretrained models are: omniglot"):
        load(name)


@pytest.mark.parametrize(
    ("weights", "header", "cause"),
    [
        (WEIGHTS, "{", "header cannot be read"),
        (WEIGHTS, "[]", "header cannot be read"),
        (WEIGHTS, json.dumps({"version": 1}), "describes no model"),
        (
            WEIGHTS,
            json.dumps(HEADER | {"recipe": {"name": "gated", "unknown_setting": 2}}),
            "describes no model",
        ),
        (WEIGHTS, json.dumps(HEADER | {"preprocessing": 3}), "describes no model"),
        ({"weight": torch.zeros(1)}, json.dumps(HEADER), "tensors do not match"),
        (WEIGHTS | {"skips.bias": torch.zeros(1)}, json.dumps(HEADER), "tensors do not match"),
        (WEIGHTS | {"skips.bias": WEIGHTS["skips.bias"] / 0}, json.dumps(HEADER), "not finite"),
    ],
)
def test_load_reports_damaged_file_in_one_line(weights, header, cause, tmp_path):
    save_file(weights, tmp_path / "model.safetensors", {"pixelshot": header})
    with pytest.raises(ValueError, match=rf"\A.*model.safetensors is damaged: .*{cause}.*\Z"):
        load(tmp_path / "model.safetensors")


@cache
def create_mask(size):
    indices = torch.arange(size)
    return indices[:, None] > indices


class MaskedRows(Rows):
    """Its constructor caches a tensor and reads its values, so it cannot run on the meta device."""

    def __init__(self, shape, levels, shots, classes, mask_size=4):
        super().__init__(shape, levels, shots, classes)
        self.register_buffer("mask", create_mask(mask_size), persistent=False)
        self.link_count = int(self.mask.sum())


MASKED_RECIPE = {"name": f"{__name__}:MaskedRows", "shape": [1, 4, 4], "levels": 2, "shots": 1, "classes": 0}


def write_weights(path, model_recipe, weights=None):
    header = json.dumps(HEADER | {"recipe": model_recipe})
    save_file(weights or {"weight": torch.zeros(1)}, path, {"pixelshot": header})
    return path


@pytest.mark.parametrize(
    ("model_recipe", "cause"),
    [
        ({"name": "context", "planes": 10**12}, "more than 256 MiB"),
        ({"name": "context", "planes": 1024, "layers": 2000}, "more than 256 MiB"),
        ({"name": "gated", "planes": 1, "layers": 4096}, "more than 256 MiB"),
        ({"name": "gated", "layers": 10**12}, "layers must be at most 4,096, not 1,000,000,000,000"),
        ({"name": "multiscale", "scales": 4097}, "scales must be at most 4,096"),
        ({"name": "gated", "layers": 4096, "budget": 10**6}, "has a budget"),
        (MASKED_RECIPE | {"mask_size": 10**6}, "more than 1,024 MiB"),
    ],
)
def test_load_rejects_large_recipe_in_small_file(model_recipe, cause, tmp_path):
    with pytest.raises(ValueError, match=f"large.safetensors is damaged, or exceeds a size limit: .*{cause}"):
        load(write_weights(tmp_path / "large.safetensors", model_recipe))


@pytest.mark.parametrize("name", CATALOG)
def test_allocation_limit_covers_every_integer_setting(name, tmp_path, monkeypatch):
    """Without the limit, a list or tensor of this length fails to allocate, or a loop does not terminate."""
    monkeypatch.setattr(allocation, "CATALOG_EXTRA_BYTES", 2 * allocation.MIB)
    defaults = resolve_recipe(name)
    for key in (key for key, value in defaults.items() if type(value) is int):
        with pytest.raises(ValueError, match="is damaged") as error:
            load(write_weights(tmp_path / "large.safetensors", defaults | {key: 10**12}))
        assert "allocate memory" not in str(error.value.__cause__), key


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_allocation_limit_scales_with_file_size(dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(allocation, "CATALOG_EXTRA_BYTES", 0)
    model = build_small_model("gated", layers=2, planes=256).to(dtype)
    loaded = load(write_weights(tmp_path / "wide.safetensors", model.recipe, model.state_dict()))
    assert torch.equal(loaded.skips.weight, model.skips.weight.float())


def test_load_accepts_custom_model_with_large_non_persistent_buffer(tmp_path):
    save(build(**MASKED_RECIPE, mask_size=3072), tmp_path / "masked.safetensors")
    create_mask.cache_clear()
    model = load(tmp_path / "masked.safetensors")
    assert (model.mask.device.type, model.link_count) == ("cpu", 3072 * 3071 // 2)


def test_load_does_not_import_meta_kernels(tmp_path):
    save(build("attention", shape=(3, 32, 32), levels=256), tmp_path / "photo.safetensors")
    program = """
import sys
from pixelshot.models import load, serialization
for path in ("omniglot", serialization.resolve_weights_path("omniglot"), sys.argv[1]):
    load(path)
print([name for name in ("sympy", "torch._dynamo") if name in sys.modules])
"""
    command = [sys.executable, "-c", program, tmp_path / "photo.safetensors"]
    assert subprocess.check_output(command, text=True) == "[]\n"


def test_load_rejects_truncated_foreign_and_newer_files(tmp_path):
    path = tmp_path / "model.safetensors"
    save(build("conditional", layers=2), path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="damaged"):
        load(path)

    save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(ValueError, match="not written by PixelShot"):
        load(path)

    save_file({"weight": torch.zeros(1)}, path, {"pixelshot": json.dumps({"version": 99})})
    with pytest.raises(ValueError, match="format version 99"):
        load(path)


class RowsWithV1Names(Rows):
    """A custom model whose attribute names are the ones that format version 2 renamed in built-in models."""

    def __init__(self, shape, levels, shots, classes):
        super().__init__(shape, levels, shots, classes)
        self.places = torch.nn.Embedding(3, 2)
        self.plenty = torch.nn.Parameter(torch.randn(2))


def test_load_v1_keeps_tensor_names_of_custom_model(tmp_path):
    model = build(**MASKED_RECIPE | {"name": f"{__name__}:RowsWithV1Names"})
    loaded = load(write_weights(tmp_path / "v1.safetensors", model.recipe, model.state_dict()))
    assert {"places.weight", "plenty"} <= loaded.state_dict().keys()
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("name", "v1_key", "v2_key"),
    [("context", "plenty", "shot_count_embedding"), ("pixelwise", "places.rows", "position_embedding.rows")],
)
@pytest.mark.parametrize("prefix", ["", "backbone."], ids=["top-level", "nested"])
def test_migrate_state_dict_renames_only_v1_keys(name, v1_key, v2_key, prefix):
    model = build_small_model(name)
    model = torch.nn.ModuleDict({"backbone": model}) if prefix else model
    weights = {prefix + v1_key: torch.zeros(1)}
    assert list(serialization.migrate_state_dict(weights, 1, model)) == [prefix + v2_key]
    assert list(serialization.migrate_state_dict(weights, 2, model)) == [prefix + v1_key]


def test_save_writes_format_version_2(tmp_path):
    save(build_small_model("context"), tmp_path / "model.safetensors")
    with safe_open(tmp_path / "model.safetensors", framework="pt") as reader:
        assert json.loads(reader.metadata()["pixelshot"])["version"] == 2
        assert reader.get_tensor("shot_count_embedding").shape == (8,)
