"""Time privplat: against release 0.3.0, each verb on a small and a large input, and a default audit at 224 px.

    python benchmarks/speed.py --retinas DEEPDRID --faces FAIRFACE --photos LONDON --celeba CELEBA [--only NAME]

Each job is a new process with an empty store. Memory is the peak of what its processes hold that the system cannot
drop. It needs Linux, and the project's git history for the release. perturbation.py races the perturbation.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

ROOT, RELEASE = Path(__file__).resolve().parents[1], "bc7a026"
ENCODER = "run --dataset {retinas} --defense encoder:mobilenetv3_small_100.lamb_in1k"
VECTORS = "run --dataset {0}.csv --defense embeddings:file={0}.npz --hide sex"
SHAPES = {"usual": (3000, 512), "many": (100_000, 512), "wide": (1500, 20_000)}


@dataclass(frozen=True)
class Job:
    command: str
    aim: float
    ours_adds: str = ""
    first: str = ""
    """It runs before, untimed, on the same store."""


JOBS = {
    "encoder": Job(f"{ENCODER} --size 64", 3),
    "stop-at-leak": Job(f"{ENCODER} --size 64", 15, ours_adds="--stop-at-leak"),
    "row": Job("run faces --dataset {celeba} --defense blur", 3, first="run faces --dataset {celeba} --defense noise"),
    "vectors": Job(VECTORS.format("usual"), 5),
    "many-vectors": Job(VECTORS.format("many") + " --folds {folds}", 5),
    "cached": Job(VECTORS.format("usual"), 4, first=VECTORS.format("usual")),
    "inspect": Job("inspect {photos}", 4),
    "typo": Job("run --defense blurr", 4),
    "protect": Job("protect {photo} --out {store}/out --defense k-attribute --hide gender --dataset {faces}", 4),
}
VERBS = {
    "inspect": ("inspect {data}", "inspect({data!r})"),
    "run": (
        "run --dataset {data} --defense pca --defense random-projection --hide pixels --attack inversion:linear",
        "run(dataset={data!r}, defense=['pca', 'random-projection'], hide='pixels', attack='inversion:linear')",
    ),
    "results": ("results", "results()"),
    "compare": ("compare pca random-projection", "compare('pca', 'random-projection')"),
    "report": ("report --out {store}/a.html", "report({store!r} + '/a.html')"),
    "store": ("store", "overview()"),
    "plugins": ("plugins", "api.list_plugins()"),
    "export": (
        "export --dataset {data} --defense k-same --out {store}/a.safetensors",
        "export({store!r} + '/a.safetensors', dataset={data!r}, defense='k-same')",
    ),
    "protect": (
        "protect {pictures} --out {store}/out --defense blur",
        "protect({pictures!r}, {store!r} + '/out', defense='blur')",
    ),
}


def held_bytes(process):
    total = 0
    with suppress(psutil.Error):
        for one in (process, *process.children(recursive=True)):
            with suppress(OSError):
                total += sum(
                    map(int, re.findall(r"Pss_Anon:\s*(\d+)", Path(f"/proc/{one.pid}/smaps_rollup").read_text()))
                )
    return 1024 * total


def timed(arguments, store, package=None):
    """Seconds and gigabytes. A refusal counts only for the typo."""
    environment = os.environ | {"PRIVPLAT_STORE": str(store)} | ({"PYTHONPATH": str(package)} if package else {})
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen([sys.executable, *arguments], env=environment, stdout=log, stderr=log)
        while True:
            try:
                status = process.wait(0.25)
                break
            except psutil.TimeoutExpired:
                peak = max(peak, held_bytes(process))
        seconds = time.perf_counter() - start
        log.seek(0)
        if status != 2 * ("blurr" in arguments):
            raise SystemExit(f"{shlex.join(arguments)} ended with {status}:\n{log.read()[-2000:]}")
    return seconds, peak / 1e9


def command(text, values):
    return ["-m", "privplat", *(word.format(**values) for word in text.split())]


def fresh(text, values, package=None, first=""):
    with tempfile.TemporaryDirectory(dir=".") as store:
        if first:
            timed(command(first, values), store, package)
        return timed(command(text, values | {"store": store}), store, package)


def write_vectors(name):
    """A few strong directions, as embeddings have, with a label along one of them."""
    (rows, width), rng = SHAPES[name], np.random.default_rng(0)
    sex, causes = rng.integers(2, size=rows), rng.normal(size=(rows, 32))
    causes[:, 0] += 1.5 * sex
    vectors = causes @ rng.normal(size=(32, width)) / 4 + rng.normal(size=(rows, width))
    files = [f"{number:06}.png" for number in range(rows)]
    np.savez(f"{name}.npz", files=files, embeddings=vectors.astype(np.float32))
    table = {"file": files, "subject": range(rows), "sex": np.array(["f", "m"])[sex]}
    pd.DataFrame(table).to_csv(f"{name}.csv", index=False)


def install_release():
    Path("source").mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-xC", "source"], input=archive, check=True)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", "release", "./source"], check=True)
    return Path("release").resolve()


def against_release(names, values):
    release, theirs = install_release(), {}
    print("| job | 0.3.0 | now | faster by | aim |\n|---|---|---|---|---|")
    for name in names:
        job = JOBS[name]
        if (key := (job.command, job.first)) not in theirs:
            theirs[key] = fresh(job.command, values, release, job.first)
        old, new = theirs[key], fresh(f"{job.command} {job.ours_adds}", values, first=job.first)
        print(f"| {name} | {shown(old)} | {shown(new)} | {old[0] / new[0]:.1f}x | {job.aim}x |", flush=True)


def verbs(values):
    print("| verb | command, small | Python, small | command, large | Python, large |\n|---|---|---|---|---|")
    rows = {verb: [] for verb in VERBS}
    for scale in (1, 10):
        (pictures := Path(f"pictures-{scale}")).mkdir()
        for photo in values["all_photos"][: 10 * scale]:
            (pictures / f"{photo.parent.name}-{photo.name}").symlink_to(photo)
        given = {"data": f"phantom:subjects={100 * scale}", "pictures": str(pictures)}
        for in_python in (False, True):
            with tempfile.TemporaryDirectory(dir=".") as store:
                for verb, (line, call) in VERBS.items():
                    code = f"import privplat, privplat.api; privplat.{call.format(**given, store=store)}"
                    rows[verb].append(
                        timed(["-c", code] if in_python else command(line, given | {"store": store}), store)
                    )
    for verb, cells in rows.items():
        print(f"| {verb} | {' | '.join(map(shown, cells))} |", flush=True)


def applying(values):
    """One remedy, on few vectors and on many."""
    fit = "export --dataset usual.csv --defense embeddings:file=usual.npz+erase --hide sex --out erase.safetensors"
    fresh(fit, values)
    for name in ("usual", "many"):
        measured = fresh(f"apply {name}.npz --defense erase.safetensors --out {{store}}/shared.npz", values)
        print(f"apply, on {SHAPES[name][0]:,} vectors: {shown(measured)}", flush=True)


def shown(measured):
    return "{:.1f} s, {:.1f} GB".format(*measured)


def main():
    arguments = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for data in ("retinas", "faces", "photos", "celeba"):
        arguments.add_argument(f"--{data}", type=lambda text: Path(text).resolve(), required=True)
    everything = [*JOBS, "wide-vectors", "verbs", "apply", "audit"]
    arguments.add_argument("--only", action="append", choices=everything)
    arguments.add_argument("--folds", type=int, default=3, help="of the 100,000 vectors")
    options = arguments.parse_args()
    names, photos = options.only or everything, sorted(options.photos.rglob("*.jpg"))
    values = vars(options) | {"photo": photos[0], "all_photos": photos}
    with tempfile.TemporaryDirectory(dir=".") as scratch, chdir(scratch):
        for name in SHAPES:
            write_vectors(name)
        if jobs := [name for name in names if name in JOBS]:
            against_release(jobs, values)
        if "wide-vectors" in names:
            usual, wide = (fresh(VECTORS.format(name), values) for name in ("usual", "wide"))
            print(f"1,500 vectors of 20,000: {shown(wide)}, {wide[0] / usual[0]:.1f} times 3,000 of 512", flush=True)
        if "verbs" in names:
            verbs(values)
        if "apply" in names:
            applying(values)
        if "audit" in names:
            print(f"A default audit of the encoder, at 224 px: {shown(fresh(ENCODER, values))}")


if __name__ == "__main__":
    main()
