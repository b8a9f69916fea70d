"""Custom models in modules outside the package: their weights files and code fingerprints."""

import shutil
import sys

import pytest
from repository import ROOT

from pixelshot.models import build, load, save
from pixelshot.pipeline.utils import fingerprints

TASK = {"shape": (1, 5, 5), "levels": 2, "shots": 1, "classes": 0}


def test_load_does_not_import_custom_module(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/helpers/own_models.py", tmp_path / "untrusted.py")
    monkeypatch.syspath_prepend(tmp_path)
    save(build("untrusted:Rows", **TASK), tmp_path / "rows.safetensors")
    assert load(tmp_path / "rows.safetensors").shape == (1, 5, 5)
    del sys.modules["untrusted"]
    with pytest.raises(ValueError, match="If you trust it, import untrusted first"):
        load(tmp_path / "rows.safetensors")
    assert "untrusted" not in sys.modules


def test_fingerprint_follows_user_imports_and_skips_libraries(tmp_path, monkeypatch):
    files = {
        "lab/__init__.py": "",
        "lab/net.py": "import json, torch, helpers, pixelshot.models.layers.gated\nfrom . import blocks",
        "lab/blocks.py": "from .deep.norm import scale",
        "lab/deep/norm.py": "scale = 1",
        "lab/unused.py": "",
        "helpers.py": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    modules = fingerprints.find_imported_modules("lab.net")
    assert "pixelshot.models.ops.gate_kernel" in modules
    user_modules = {module for module in modules if not fingerprints.is_internal(module)}
    assert user_modules == {"lab", "lab.net", "lab.blocks", "lab.deep.norm", "helpers"}
