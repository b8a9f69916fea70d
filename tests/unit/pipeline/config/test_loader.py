"""Loading and validating params.yaml."""

import pytest

from pixelshot.pipeline.config.loader import load_params
from pixelshot.pipeline.errors import PipelineError

VALID_YAML = """\
profile: test
root: .
prepare:
  letters: {source: glyphs, drawings: 5}
sweep:
  experiments:
    example:
      data: letters
      shots: [1, 2]
      models:
        conditional:
        attention: {architecture: {planes: 8}, train: {batch_size: 2}}
      train: {steps: 10, learning_rate: 1e-3}
  searches:
    rate:
      experiment: example
      space: {model: [conditional], architecture: {layers: [2, 3]}, train: {weight_decay: [0, 1e-2]}}
report: {}
"""


def load_params_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
    return load_params(tmp_path / "params.yaml")


def test_seeds_by_budget_overrides_seeds_of_one_budget(tmp_path):
    text = VALID_YAML.replace("conditional:", "conditional: {budgets: [50000, 90000], shots: [1]}")
    sweep = load_params_text(
        tmp_path, text.replace("shots: [1, 2]", "shots: [2]\n      seeds_by_budget: {50000: [3, 4]}")
    ).sweep
    assert [name.removeprefix("example-letters-") for name in sweep.list_trial_names()] == [
        *("conditional-50000-1shot-seed3", "conditional-50000-1shot-seed4"),
        *("conditional-90000-1shot-seed0", "attention-2shot-seed0"),
    ]


def test_model_train_settings_override_individual_keys(tmp_path):
    experiment = load_params_text(tmp_path, VALID_YAML).sweep.experiments["example"]
    attention, conditional = map(experiment.get_training_config, ("attention", "conditional"))
    assert (attention.batch_size, conditional.batch_size) == (2, 32)
    assert attention.learning_rate == conditional.learning_rate == 0.001


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_load_params_accepts_windows_encodings_and_line_endings(encoding, tmp_path):
    assert load_params_text(tmp_path, VALID_YAML.replace("\n", "\r\n"), encoding) == load_params_text(
        tmp_path, VALID_YAML
    )


@pytest.mark.parametrize(
    ("valid_text", "invalid_text", "message"),
    [
        ("steps: 10", "stpes: 10", r"sweep.experiments.example.train.stpes: unknown setting"),
        ("steps: 10", "steps: 0", r"example.train.steps: .* greater than 0, not 0"),
        ("steps: 10", "steps: yes", r"example.train.steps: .* integer, not True"),
        ("steps: 10", "steps: 10, steps: 20", r"steps is set twice\n.*line 13"),
        ("1e-3", ".nan", r"train.learning_rate: .* finite"),
        ("1e-3", "1e-3, optimizer: sgd", r"train.optimizer: .*'muon'.*, not 'sgd'"),
        ("drawings", "drawing", r"prepare.letters.drawing: unknown setting"),
        ("source: glyphs", "source: glyph", r"prepare.letters: .*'glyph'"),
        ("drawings: 5", "val_alphabets: [Georgian]", "prepare.letters: Georgian cannot be in both"),
        ("data: letters", "data: leters", r"example.data: leters is not an entry"),
        ("[1, 2]", "[1, 1]", r"example.shots: 1 is listed twice"),
        ("[1, 2]", "[0, 2]", r"models.attention: shots must be at least 1"),
        ("conditional:", "conditonal:", r"models.conditonal: there is no model called"),
        ("planes: 8", "plains: 8", r"attention.architecture.plains: unknown setting"),
        ("planes: 8", "planes: wide", r"attention.architecture.planes: .* integer, not 'wide'"),
        ("planes: 8", "planes: -8", r"models.attention: planes must be at least 1"),
        ("planes: 8", "attention: false", r"attention.architecture.attention: unknown setting"),
        ("conditional:", "conditional: {budgets: [many]}", r"conditional.budgets.many"),
        (
            "train: {batch_size: 2}",
            "budgets: [50000]",
            "attention: `budgets` and `architecture.planes` are mutually exclusive",
        ),
        ("sweep:", "sweep:\n  cpus_per_trial: 9999", "sweep.cpus_per_trial: must be at most .*, not 9999"),
        ("sweep:", "sweep:\n  tracking_uri: runs/mlflow.db", "sweep.tracking_uri: "),
        ("root: .", "root: ../..", "profile: must equal the directory name .*, not 'test'"),
        ("batch_size", "batch", r"models.attention.train.batch: unknown setting"),
        ("example:", "=cmd|x:", r"experiments.=cmd\|x.*pattern"),
        ("profile: test", "profile: ../up", r"profile: .*pattern"),
        (
            "report: {}",
            "report: {weights: [example-letters-conditional-3shot-seed0]}",
            "unknown trial example-letters-c",
        ),
        (
            "report: {}",
            "report: {shown_on: {example: photos}}",
            "report.shown_on.example: photos is not an entry",
        ),
        ("report: {}", "report: {", "cannot read"),
        (
            "experiment: example",
            "experiment: missing",
            "searches.rate.experiment: unknown experiment missing; choose from example",
        ),
        ("model: [conditional], ", "", "rate.space.model: choose one or more of conditional, attention"),
        ("[2, 3]", "[2, 1]", "rate.space: layers must be at least 2"),
        ("[2, 3]", "{low: 2, high: 3}", "rate.space.architecture.layers: method grid requires a list"),
        ("[2, 3]", "{low: 3, high: 2}", "rate.space.architecture.layers: low must be less than high"),
        ("[2, 3]", "[]", "rate.space.architecture.layers: .* at least 1 item"),
        ("weight_decay", "decay", "rate.space.train.decay: unknown setting"),
        ("weight_decay", "val_episodes", "cannot be compared"),
        ("      space:", "      method: optuna\n      space:", "rate.trials: required when method is optuna"),
        ("sweep:", "sweep:\n  cluster: {address: auto}", "sweep.cluster.storage: required for a cluster"),
        ("sweep:", "sweep:\n  cluster: {address: head, storage: /mnt}", "sweep.cluster.address: "),
        (VALID_YAML, "", "top level"),
    ],
)
def test_load_params_reports_invalid_setting(valid_text, invalid_text, message, tmp_path):
    with pytest.raises(PipelineError, match=message):
        load_params_text(tmp_path, VALID_YAML.replace(valid_text, invalid_text))
