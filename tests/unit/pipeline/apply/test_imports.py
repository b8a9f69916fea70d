"""The side effects of importing and running the image commands, observed in a new interpreter."""

import json
import os
import subprocess
import sys

import pytest

from pixelshot.pipeline import apply, errors

SLOW_LIBRARIES = {"joblib", "matplotlib", "pandas", "pooch", "ray", "scipy"}
SERVICE_PREFIXES = ("RAY_", "MLFLOW_")
CALLER_VARIABLES = {"RAY_AUTH_MODE": "disabled", "MLFLOW_DISABLE_TELEMETRY": "false"}
# Each stage imports a superset of the previous stage's modules, so one interpreter can run them all.
PROGRAM = """
import json, os, sys
from pixelshot.pipeline.cli import main

def run_cli(command):
    sys.argv[1:] = command.split()
    try:
        main()
    except SystemExit as system_exit:
        assert system_exit.code == 0, system_exit.code
    return list(sys.modules)

state = {
    "help": run_cli("score --help"),
    "score": run_cli("score queries --support sets/a --model models/omniglot.safetensors"),
}
import pixelshot.pipeline.apply.training
print(json.dumps(state | {"environment": dict(os.environ)}))
"""


@pytest.fixture(scope="module")
def interpreter_state(workspace_template):
    """The modules loaded after each command, and the environment after importing the trainer."""
    # Other tests may have set these variables in this process, which would mask a change.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(SERVICE_PREFIXES)}
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        cwd=workspace_template,
        env=environment | CALLER_VARIABLES,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return json.loads(result.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("command", "forbidden_modules"),
    [("help", SLOW_LIBRARIES | {"torch", "numpy", "PIL"}), ("score", SLOW_LIBRARIES)],
)
def test_command_does_not_import_slow_libraries(command, forbidden_modules, interpreter_state):
    assert "typer" in interpreter_state[command]
    assert not forbidden_modules & set(interpreter_state[command])


def test_training_import_preserves_ray_and_mlflow_variables(interpreter_state):
    environment = interpreter_state["environment"]
    variables = {name: value for name, value in environment.items() if name.startswith(SERVICE_PREFIXES)}
    assert variables == CALLER_VARIABLES


def test_package_exports_documented_names():
    documented_names = [
        "Caveat",
        "PipelineError",
        "Score",
        "classify",
        "complete",
        "sample",
        "score",
        "train",
    ]
    assert [getattr(apply, name).__name__ for name in apply.__all__] == documented_names
    assert apply.PipelineError is errors.PipelineError
