"""The README's examples, run from a built wheel, outside the checkout."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import Distribution

import pytest
from repository import ROOT

import pixelshot
from pixelshot.models import load

README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """Build and install the wheel, and return the directory that it is installed in."""
    source_directory, site_directory = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for directory in ("models", "pipeline", "profiles"):
        shutil.copytree(ROOT / directory, source_directory / directory)
    for file in ("__init__.py", "pyproject.toml", "README.md", "LICENSE", "dvc.yaml", "params.yaml"):
        shutil.copy(ROOT / file, source_directory)
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", site_directory]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source_directory], check=True)
    return site_directory


def run_command(command, directory, site_directory):
    environment = os.environ | {
        "PYTHONPATH": str(site_directory),
        "OMP_NUM_THREADS": "1",
        "PATH": f"{site_directory / 'bin'}{os.pathsep}{os.environ['PATH']}",
    }
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_wheel_contains_all_modules_and_weights_and_is_imported(site_directory, tmp_path):
    for directory in ("models", "pipeline"):
        expected, packaged = (
            {
                path.relative_to(root)
                for path in (root / directory).rglob("*")
                if path.suffix in (".py", ".safetensors", ".md")
            }
            for root in (ROOT, site_directory / "pixelshot")
        )
        assert packaged == expected
    code = (
        "import pixelshot.pipeline.commands.init as p, pixelshot.models as m; print(p.TEMPLATES, m.__file__)"
    )
    assert run_command([sys.executable, "-c", code], tmp_path, site_directory).count(str(site_directory)) == 2


def test_wheel_and_editable_install_report_metadata_version(site_directory, tmp_path):
    (metadata_directory,) = site_directory.glob("pixelshot-*.dist-info")
    expected = Distribution.at(metadata_directory).version
    code = "import pixelshot; print(pixelshot.__version__)"
    assert run_command([sys.executable, "-c", code], tmp_path, site_directory) == f"{expected}\n"
    assert run_command(["pixelshot", "--version"], tmp_path, site_directory) == f"pixelshot {expected}\n"
    assert pixelshot.__version__ == expected


def test_readme_shell_examples_run(site_directory, tmp_path):
    commands = re.findall(r"(?m)^pixelshot .*$", README)
    output = run_command(["bash", "-ec", "\n".join(commands)], tmp_path, site_directory)
    assert "path,nll,nats_per_dim,bits_per_dim" in output
    assert (tmp_path / "samples.png").is_file()


def test_readme_python_example_prints_log_probs_of_samples(site_directory, tmp_path):
    (code,) = re.findall(r"(?s)```python\n(.*?)```", README)
    printed = run_command([sys.executable, "-c", code], tmp_path, site_directory)
    log_probs = json.loads(re.search(r"(?s)^tensor\((\[.*\])", printed)[1])

    model = load("omniglot")
    support = model.sample(1, seed=0)
    expected = model.log_prob(model.sample(8, support, seed=0), support)
    assert log_probs == pytest.approx(expected.tolist(), abs=1e-3)
    # A trained model assigns its samples less than half the NLL of uniform binary noise.
    assert all(-math.prod(model.shape) * math.log(2) / 2 < log_prob < 0 for log_prob in log_probs)


def test_init_finds_packaged_profiles(site_directory, tmp_path):
    run_command(["pixelshot", "init", "project", "--profile", "small"], tmp_path, site_directory)
    assert "profile: small\nroot: .\n" in (tmp_path / "project/params.yaml").read_text()
