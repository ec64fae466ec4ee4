"""Run one study on a tenth of the images and then on all, and compare the time, the memory and the runner's overhead.

    python benchmarks/scale.py --dataset CELEBA [--images 40000]

Private memory is the process's anonymous memory, sampled 20 times a second: mapped files are not in it, since the
system can drop them. Overhead is the share of the time that is spent outside any step. It needs Linux and 15 GB.
"""

import argparse
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

STUDY = """--size 64 --folds 1 --device cpu --hide pixels --hide identity --hide Male
--defense colorspace:epochs=2 --defense blur
--attack inversion:linear --attack inversion:decoder,epochs=2 --attack matcher:learned
--attack attribute:svm --attack attribute:linear --attack attribute:naive,epochs=2""".split()  # noqa: SIM905


def private_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) / 1000


def measure(dataset, images):
    with tempfile.TemporaryDirectory(dir=".") as store:
        options = ["--dataset", dataset, "--limit", str(images), "--store", store]
        start, peak = time.perf_counter(), 0
        with subprocess.Popen(
            [sys.executable, "-m", "privplat", "run", *STUDY, *options], stdout=sys.stderr
        ) as process:
            while process.poll() is None:
                peak = max(peak, private_megabytes(process))
                time.sleep(0.05)
        seconds = time.perf_counter() - start
        if process.returncode:
            sys.exit("the study failed")
        with closing(sqlite3.connect(Path(store, "results.sqlite"))) as database:
            (working,) = database.execute("select sum(seconds) from steps").fetchone()
    print(f"{images:6} images {seconds:6.0f} s {peak:6.0f} MB, overhead {1 - working / seconds:.1%}", flush=True)
    return seconds, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--images", type=int, default=40_000)
    options = parser.parse_args()
    small, large = (measure(options.dataset, images) for images in (options.images // 10, options.images))
    print(f"ten times the images: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.2f}x the memory")


if __name__ == "__main__":
    main()
