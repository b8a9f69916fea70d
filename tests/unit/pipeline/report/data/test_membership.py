"""Which recorded trials belong to the grid in params.yaml."""

import pytest
from photo_project import (
    FIRST_TRIAL,
    SECOND_TRIAL,
    create_trained_project,
    override_settings,
)

from pixelshot.pipeline.errors import PipelineError
from pixelshot.pipeline.report.data.membership import GridMembership
from pixelshot.pipeline.training.record import (
    Record,
)


@pytest.fixture(scope="module")
def trained_params(tmp_path_factory):
    return create_trained_project(tmp_path_factory.mktemp("project"))


@pytest.mark.parametrize(
    ("path", "value", "is_member"),
    [
        ("sweep.experiments.second.seeds", [0, 1], True),
        ("sweep.experiments.second.train.compile", True, True),
        ("sweep.experiments.second.train.steps", 40, False),
        ("sweep.experiments.second.shots", [2], False),
        ("sweep.experiments.second.task", {"supports": "mirror"}, False),
        ("sweep.experiments.second.models.context.architecture.planes", 8, False),
        ("sweep.experiments.second.models.context.architecture.layers", None, False),
        ("prepare.photos.size", 8, False),
    ],
)
def test_membership_depends_on_settings(trained_params, path, value, is_member):
    trial = Record.read(trained_params.paths.trials / SECOND_TRIAL).trial
    assert (trial in GridMembership(override_settings(trained_params, {path: value}))) == is_member


def test_membership_reports_model_import_error(trained_params):
    trial = Record.read(trained_params.paths.trials / FIRST_TRIAL).trial
    trial = trial.model_copy(update={"alias": "conditional", "recipe": trial.recipe | {"name": "absent:Net"}})
    params = override_settings(
        trained_params, {"sweep.experiments.first.models.conditional.model": "absent:Net"}
    )
    with pytest.raises(PipelineError, match="absent:Net cannot be imported"):
        _ = trial in GridMembership(params)
