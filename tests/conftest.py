import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from pixelshot.pipeline.datasets.synthetic.glyphs import Glyphs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # The tensors are tiny, so more threads would only add contention.


@pytest.fixture(scope="session", autouse=True)
def real_data_path():
    """Remove PIXELSHOT_DATA from the environment, so that only tests that use `real_data` can read it.

    If it were removed at import time, xdist's workers would not inherit it.
    """
    return os.environ.pop("PIXELSHOT_DATA", None)


@pytest.fixture(scope="session", autouse=True)
def isolate_user_cache(tmp_path_factory):
    """Keep the cached hashes of temporary raw files out of the user's cache directory."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data(real_data_path):
    if not real_data_path:
        pytest.skip("set PIXELSHOT_DATA to test on real data")
    return Path(real_data_path).expanduser().resolve()


@pytest.fixture(scope="session")
def glyphs(tmp_path_factory):
    """Return the directory of a small prepared dataset. Its source zip files are in raw/."""
    directory = tmp_path_factory.mktemp("prepared") / "glyphs"
    Glyphs(source="glyphs", characters=3, drawings=6).prepare_dataset(directory, directory)
    return directory


def pytest_collection_modifyitems(items):
    """Schedule the slowest files first, which balances the load across xdist's workers."""
    slowest_files = [
        "test_pipeline",
        "test_faults",
        "test_cluster",
        "test_checkout",
        "test_catalog",
        "test_search",
    ]
    items.sort(key=lambda item: [*slowest_files, item.path.stem].index(item.path.stem))
