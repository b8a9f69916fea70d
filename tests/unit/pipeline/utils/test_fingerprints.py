"""Fingerprints of source code and raw files."""

import uuid

import pytest

from pixelshot.pipeline.utils import fingerprints

SOURCE = '''\
"""Module docstring."""

class Config:
    """Class docstring."""

    activation: str = "relu"
    """Attribute docstring."""

    def scale(self, value):
        """Method docstring."""
        return max(value, 2)  # Comment.
'''


@pytest.fixture
def hash_source(tmp_path, monkeypatch):
    """Return a function that writes a module, and hashes it without using cached source code."""
    module = f"custom_{uuid.uuid4().hex}"
    monkeypatch.syspath_prepend(tmp_path)

    def write_and_hash(source):
        (tmp_path / f"{module}.py").write_text(source)
        fingerprints._read_source.cache_clear()
        fingerprints._normalize_source.cache_clear()
        return fingerprints.hash_code(module)

    return write_and_hash


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param("# Comment.", "# Edited.", id="comment"),
        pytest.param("Module docstring.", "Edited.", id="module docstring"),
        pytest.param("Class docstring.", "Edited.", id="class docstring"),
        pytest.param("Method docstring.", "Edited.", id="method docstring"),
        pytest.param("Attribute docstring.", "Edited.", id="attribute docstring"),
        pytest.param('"""Method docstring."""', "", id="deleted docstring"),
        pytest.param("max(value, 2)", "max(\nvalue,\n2,\n)", id="line breaks"),
        pytest.param('"relu"', "'relu'", id="quotes"),
    ],
)
def test_hash_code_ignores_documentation_and_formatting(old, new, hash_source):
    assert old in SOURCE
    assert hash_source(SOURCE.replace(old, new)) == hash_source(SOURCE)


@pytest.mark.parametrize(("old", "new"), [("2", "3"), ("max", "min"), ("relu", "silu"), ("return ", "")])
def test_hash_code_changes_with_code(old, new, hash_source):
    assert hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)


@pytest.mark.parametrize("module", ["pixelshot.pipeline.missing", "pixelshot.models.layers.missing"])
def test_hash_code_rejects_unknown_pixelshot_module(module):
    with pytest.raises(ModuleNotFoundError, match=f"cannot fingerprint {module}"):
        fingerprints.hash_code("pixelshot.pipeline.errors", module)


def test_hash_code_accepts_custom_model_without_source_file():
    module = "pixelshot.pipeline.errors"
    assert fingerprints.hash_code(module, "__main__") == fingerprints.hash_code(module)


def test_find_imported_modules_returns_only_transitive_imports():
    model_modules = fingerprints.find_imported_modules("pixelshot.models.pixelcnn")
    training_modules = fingerprints.find_imported_modules("pixelshot.pipeline.training.trial")
    dataset_modules = fingerprints.find_imported_modules("pixelshot.pipeline.datasets.synthetic.glyphs")
    assert "pixelshot.models.ops.attention_kernel" in model_modules  # Imported inside a function.
    assert "pixelshot.pipeline.training.optimizers" in training_modules
    assert "pixelshot.models.factory" in training_modules
    assert "pixelshot.pipeline.datasets.sources.omniglot" in dataset_modules
    unrelated_names = ("pixelcnn", "sweep", "execution", "jobs", "report", "config")
    assert not any(name in module for module in training_modules for name in unrelated_names)
    assert not any("meta" in module or "convdraw" in module for module in model_modules)
    assert not any("models" in module or "training" in module for module in dataset_modules)


def test_hash_files_follows_symbolic_links(tmp_path):
    for directory in ("raw", "target"):
        (tmp_path / directory).mkdir()
    (tmp_path / "raw" / "link").symlink_to(tmp_path / "target")
    original_hash = fingerprints.hash_files([tmp_path / "raw"])
    (tmp_path / "target" / "new.png").touch()
    assert fingerprints.hash_files([tmp_path / "raw"]) != original_hash
