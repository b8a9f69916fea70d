"""The outcome of a search trial, stored as a file so that no trial is trained twice."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from pixelshot.pipeline.tracking.entries import RunEntry
from pixelshot.pipeline.training.record import Trial
from pixelshot.pipeline.utils import fingerprints
from pixelshot.pipeline.utils.files import read_versioned, write_atomically

FORMAT_VERSION = 1
OUTCOME_FILE = "outcome.json"
SCORED_ENDINGS = ("finished", "stopped")


class Outcome(BaseModel):
    version: int = FORMAT_VERSION
    search: str
    name: str
    key: str
    trial: Trial
    choices: dict[str, Any]
    ending: Literal["finished", "stopped", "diverged", "failed"]
    contest: str  # The search hash. ASHA's decision to stop a trial is valid only within the same search.
    curve: list[dict[str, float]]
    commit: str

    @property
    def val_nll(self) -> float | None:
        nlls = [point["val_nll"] for point in self.curve if "val_nll" in point]
        return min(nlls) if nlls and self.ending in SCORED_ENDINGS else None

    @property
    def entry(self) -> RunEntry:
        return RunEntry(
            get_parent_run_name(self.search),
            self.name,
            self.trial,
            tags={"commit": self.commit},
            key=self.key,
            digest=fingerprints.hash_value([self.search, self.key, self.ending, self.curve]),
            outcome=self.ending,
            status="FINISHED" if self.ending in SCORED_ENDINGS else "FAILED",
            curve=self.curve,
            metrics={} if self.val_nll is None else {"val_nll": self.val_nll},
        )

    @classmethod
    def read(cls, directory: Path) -> Self:
        return cls(**read_versioned(directory / OUTCOME_FILE, FORMAT_VERSION))

    def write(self, directory: Path) -> None:
        with write_atomically(directory / OUTCOME_FILE) as temp_path:
            temp_path.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


def get_parent_run_name(search: str) -> str:
    return f"search {search}"


def read_outcomes(store: Path) -> list[Outcome]:
    return [Outcome.read(file.parent) for file in sorted(store.glob(f"searches/*/*/{OUTCOME_FILE}"))]
