"""Training progress: bars on a terminal, and one line per validation otherwise."""

from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from pixelshot.pipeline.training.loop import CurvePoint
from pixelshot.pipeline.training.settings import TrainingConfig
from pixelshot.pipeline.utils.files import escape_control_characters


class Run(Protocol):
    """A named training run, such as a trial or a job."""

    @property
    def name(self) -> str: ...

    @property
    def train(self) -> TrainingConfig: ...


class TrialProgress(Progress):
    def __init__(self, quiet: bool = False) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[status]}"),
            TimeRemainingColumn(),
            console=Console(quiet=quiet, emoji=False),
            speed_estimate_period=3600,
            refresh_per_second=1,
            transient=True,
        )
        self.task_id_by_name: dict[str, TaskID] = {}

    def start_run(self, run: Run) -> None:
        self.task_id_by_name[run.name] = self.add_task(
            escape_control_characters(run.name), total=1, status=""
        )

    def update_run(self, run: Run, point: CurvePoint) -> None:
        task_id = self.task_id_by_name[run.name]
        self.update(task_id, completed=run.train.compute_progress(int(point["step"]), point["seconds"]))
        if "val_nll" not in point:
            return
        step_text = f"step {point['step']:.0f}" + ("" if run.train.minutes else f"/{run.train.steps}")
        validation_text = f"validation {point['val_nll']:.4f}"
        self.update(task_id, status=f"{step_text}, {validation_text}")
        if not self.console.is_terminal:
            self.print_message(
                run, f"{step_text}, {point['seconds']:.0f} s, loss {point['loss']:.4f}, {validation_text}"
            )

    def finish_run(self, run: Run, outcome: str) -> None:
        if run.name in self.task_id_by_name:
            self.remove_task(self.task_id_by_name.pop(run.name))
        self.print_message(run, outcome)

    def print_message(self, run: Run, text: str) -> None:
        self.console.print(
            f"{escape_control_characters(run.name)}: {text}", markup=False, highlight=False, soft_wrap=True
        )
