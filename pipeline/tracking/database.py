"""The project's local MLflow database and artifact directory."""

import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

ARTIFACTS_DIRECTORY = "mlflow.artifacts"
ARTIFACT_URI_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def get_database_uri(runs_directory: Path) -> str:
    return f"sqlite:///{quote(str(runs_directory / 'mlflow.db'), safe='/ ')}"


def get_artifacts_uri(runs_directory: Path) -> str:
    return (runs_directory / ARTIFACTS_DIRECTORY).as_uri()


def relocate_artifacts(runs_directory: Path, stored_uri: str) -> None:
    """Rewrite artifact URIs after the project has moved. MLflow has no API to change these paths."""
    if stored_uri == get_artifacts_uri(runs_directory) or not stored_uri.endswith(f"/{ARTIFACTS_DIRECTORY}"):
        return
    with closing(sqlite3.connect(runs_directory / "mlflow.db", timeout=20)) as connection, connection:
        for table, column in ARTIFACT_URI_COLUMNS.items():
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": stored_uri, "new": get_artifacts_uri(runs_directory)},
            )
