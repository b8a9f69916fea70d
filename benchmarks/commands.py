"""Cold-start time of the command line."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from pixelshot.pipeline.apply import sample

from timing import format_duration, measure_medians, print_table

PIXELSHOT = str(Path(sys.executable).with_name("pixelshot"))


def run_command(directory: Path, *command: str) -> None:
    subprocess.run(command, cwd=directory, check=True, capture_output=True)


def measure_cold_starts(directory: Path) -> Iterator[list[str]]:
    sample(count=4, out=directory / "examples")
    sample(directory / "examples", count=1000, out=directory / "new")
    commands = {
        "python -c 'import torch'": [sys.executable, "-c", "import torch"],
        "pixelshot --help": [PIXELSHOT, "--help"],
        "pixelshot score, 1 image": [PIXELSHOT, "score", "new/sample-0001.png", "--support", "examples"],
        "pixelshot score, 1,000 images": [PIXELSHOT, "score", "new", "--support", "examples"],
        "pixelshot sample, 64 images": [
            PIXELSHOT,
            "sample",
            "--count=64",
            "--support=examples",
            "--overwrite",
        ],
    }
    times = measure_medians(
        *(partial(run_command, directory, *command) for command in commands.values()), rounds=3
    )
    yield from ([f"`{name}`", format_duration(time)] for name, time in zip(commands, times, strict=True))


def main() -> None:
    with tempfile.TemporaryDirectory() as temp_directory:
        print_table("Cold start", ["Command", "Time"], measure_cold_starts(Path(temp_directory)))


if __name__ == "__main__":
    main()
