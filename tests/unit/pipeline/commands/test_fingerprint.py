"""The source code that each DVC stage depends on."""

from modulefinder import ModuleFinder

import pytest
from repository import ROOT

from pixelshot.pipeline.commands.fingerprint import STAGE_MODULES
from pixelshot.pipeline.datasets.sources.omniglot import Omniglot
from pixelshot.pipeline.datasets.synthetic.crops import Crops
from pixelshot.pipeline.utils import fingerprints


@pytest.mark.parametrize("module", STAGE_MODULES.values())
def test_stage_module_exists(module):
    assert fingerprints.find_source_file(module) is not None


@pytest.mark.parametrize("module", [*STAGE_MODULES.values(), Crops.__module__, Omniglot.__module__])
def test_stage_fingerprint_covers_all_imported_modules(module, tmp_path):
    """ModuleFinder is an independent reference: it scans bytecode, including imports inside functions."""
    (tmp_path / "pixelshot").mkdir()
    (tmp_path / "pixelshot" / "__init__.py").touch()
    for package in ("models", "pipeline"):
        (tmp_path / "pixelshot" / package).symlink_to(ROOT / package)
    finder = ModuleFinder([str(tmp_path)])
    finder.import_hook(module)
    expected = {name for name in finder.modules if name.startswith("pixelshot.")}
    assert fingerprints.find_imported_modules(module) == expected - fingerprints.EXCLUDED_MODULES
