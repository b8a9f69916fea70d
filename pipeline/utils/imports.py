"""Import path configuration for custom models."""

import sys
from pathlib import Path


def add_import_path(directory: Path) -> None:
    """Add `directory` at the end of `sys.path`, so that its modules cannot shadow a library."""
    if str(directory) not in sys.path:
        sys.path.append(str(directory))
