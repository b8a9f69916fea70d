"""Time and peak memory of preparing ImageNet at 48x48, from its tar files and from enlarged copies.

python benchmarks/prepare_photos.py TAR_DIRECTORY
"""

import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

COPY_COUNTS = (1, 3, 10)
TRAIN, VAL = "ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"
PREPARE_SCRIPT = """
import sys
from pathlib import Path
from pixelshot.pipeline.datasets.sources.imagenet import ImageNet
source = ImageNet(source="imagenet", size=48, path=".")
data = source.prepare_dataset(Path(sys.argv[1]), Path(sys.argv[1], "out"))
print(len(data.train) + len(data.val) + len(data.test))
"""


def replicate_archive(source: Path, target: Path, copy_count: int) -> None:
    with tarfile.open(source) as original, tarfile.open(target, "w") as replicated:
        for copy in range(copy_count):
            for member in original.getmembers():
                replicated.addfile(member.replace(name=f"{copy}_{member.name}"), original.extractfile(member))


def measure_preparation(directory: Path) -> tuple[int, float, float]:
    """Return the photo count, the seconds, and the peak total RSS in MB of the process and its workers."""
    start_time, peak = time.perf_counter(), 0
    with psutil.Popen([sys.executable, "-c", PREPARE_SCRIPT, directory], stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(p.memory_info().rss for p in (process, *process.children(True))))
            time.sleep(0.05)
        return int(process.stdout.read()), time.perf_counter() - start_time, peak / 1e6


def main(source: Path) -> None:
    print("| Copies | Photos | Seconds | Photos per second | Peak MB |\n| --- | --- | --- | --- | --- |")
    for copy_count in COPY_COUNTS:
        with tempfile.TemporaryDirectory() as temp_directory:
            for name in (TRAIN, VAL):
                replicate_archive(source / name, Path(temp_directory, name), copy_count)
            photo_count, seconds, peak = measure_preparation(Path(temp_directory))
        print(
            f"| {copy_count} | {photo_count:,} | {seconds:.1f} | {photo_count / seconds:,.0f} | {peak:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
