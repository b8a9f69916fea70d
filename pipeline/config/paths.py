"""The directories that a profile reads and writes."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ProjectPaths:
    root: Path
    profile: str

    @property
    def outputs(self) -> Path:
        """Stage outputs, which DVC deletes before it reruns a stage."""
        return self.root / "outputs" / self.profile

    @property
    def runs(self) -> Path:
        """State that persists across reruns: the MLflow database, checkpoints and records."""
        return self.root / "runs"

    @property
    def reports(self) -> Path:
        return self.root / "reports" / self.profile

    @property
    def archive(self) -> Path:
        """The latest reported record of each trial name. The sweep never reads them."""
        return self.reports / "records"

    @property
    def superseded_records(self) -> Path:
        """Archived records that a later record of the same name has replaced."""
        return self.reports / "superseded"

    @property
    def figures(self) -> Path:
        return self.reports / "figures"

    @property
    def private_figures(self) -> Path:
        """Figures that git must ignore. They are outside `store`, which users delete to retrain."""
        return self.runs / f"{self.profile}.figures"

    @property
    def trials(self) -> Path:
        """The records of the latest complete sweep."""
        return self.outputs / "trials"

    @property
    def store(self) -> Path:
        """All trials of this profile, including unfinished ones and those no longer in the grid."""
        return self.runs / self.profile

    @property
    def searches(self) -> Path:
        """The best settings and the table of trials of each search."""
        return self.outputs / "searches"

    def get_trial_directory(self, name: str, key: str) -> Path:
        return self.store / f"{name}-{key}"

    def get_dataset_directory(self, dataset: str) -> Path:
        return self.outputs / "sets" / dataset

    def get_lock_path(self, operation: str) -> Path:
        return self.runs / ".locks" / self.profile / operation
