"""Which datasets and samples may be redistributed."""

import pytest
from photo_project import (
    FIRST_TRIAL,
    copy_project,
    create_trained_project,
    override_settings,
)

from pixelshot.pipeline.commands.prepare import prepare_data
from pixelshot.pipeline.config.provenance import is_redistributable, may_upload_samples
from pixelshot.pipeline.training.record import (
    Record,
)


@pytest.fixture(scope="module")
def trained_params(tmp_path_factory):
    return create_trained_project(tmp_path_factory.mktemp("project"))


@pytest.fixture
def params(trained_params, tmp_path):
    return copy_project(trained_params, tmp_path / "copy")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ({"source": "imagenet", "size": 8}, False),
        ({"source": "products"}, False),
        ({"source": "products", "redistributable": True}, True),
        ({"source": "grocery"}, True),
    ],
)
def test_imagenet_and_products_are_restricted_by_default(trained_params, source, expected):
    params = override_settings(trained_params, {"prepare.other": source})
    assert is_redistributable(params.paths, params.tracking, "other") == expected


def test_dataset_stays_restricted_until_prepared_again(params):
    prepare_data(override_settings(params, {"prepare.photos.redistributable": False}), "photos")
    assert not is_redistributable(params.paths, params.tracking, "photos")
    prepare_data(params, "photos")
    assert is_redistributable(params.paths, params.tracking, "photos")


def test_samples_of_unknown_dataset_are_not_uploaded(trained_params):
    trial = Record.read(trained_params.paths.trials / FIRST_TRIAL).trial
    paths, config = trained_params.paths, trained_params.tracking
    assert may_upload_samples(paths, config, trial)
    assert not may_upload_samples(paths, config, trial.model_copy(update={"data_fingerprint": "other"}))
