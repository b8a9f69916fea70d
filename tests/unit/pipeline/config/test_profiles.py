"""The params.yaml and dvc.yaml files of the bundled profiles."""

import pytest
import yaml
from repository import PROFILES, ROOT

from pixelshot.pipeline.config.loader import load_params

pytestmark = pytest.mark.parametrize("profile", PROFILES)


def test_profile_is_valid_and_has_separate_output_directories(profile):
    paths = load_params(PROFILES[profile] / "params.yaml").paths
    assert paths.outputs == ROOT / "outputs" / profile
    assert paths.reports == ROOT / "reports" / profile


def test_profile_has_identical_dvc_stages(profile):
    assert (PROFILES[profile] / "dvc.yaml").read_text() == (ROOT / "dvc.yaml").read_text()


def test_profile_has_no_yaml_alias(profile):
    """`dvc exp run -S` would drop an override of an alias, or apply it to every key that shares it."""
    events = yaml.parse((PROFILES[profile] / "params.yaml").read_bytes())
    assert [event.anchor for event in events if isinstance(event, yaml.AliasEvent)] == []
