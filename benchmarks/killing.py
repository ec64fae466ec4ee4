"""Kill the driver at random moments, and resume. The tests do a few of these.

    python benchmarks/killing.py [--kills 50] [--workers N]

After each kill the store must open, no finished step may be computed again, and the results must be exactly those of
an undisturbed run.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import privplat
from privplat.storage.reader import Reader
from privplat.storage.store import has_store

STUDY = {
    "dataset": "phantom:subjects=45,photos=3",
    "size": 16,
    "defense": ["colorspace:epochs=2", "noise"],
    "attack": ["inversion:linear", "inversion:decoder,epochs=2", "matcher:learned"],
    "hide": ["pixels", "identity"],
    "metric": ["mse", "auc"],
}


@dataclass
class Trial:
    steps: int
    kept: int
    repeated: int
    same: bool


def entries(store):
    """Each finished step, with the time at which it was written."""
    return {index.parent.name: index.stat().st_mtime_ns for index in store.glob("cache/*/[!.]*/index.json")}


def findings(store):
    columns = {privplat.results: ["value", "low", "high", "floor"], privplat.summary: ["score", "low", "high"]}
    return [float(number) for read, names in columns.items() for number in read(store)[names].fillna(-1).values.flat]


def kill_and_resume(study, folder, kills, processes):
    def start(store):
        process = processes.Process(target=privplat.run, kwargs=study | {"store": store, "progress": False})
        process.start()
        while not store.exists() and process.is_alive():
            time.sleep(0.001)
        return process

    start(whole := folder / "whole").join()
    expected, steps = findings(whole), len(entries(whole))
    draws = random.Random(0)
    for number in range(kills):
        process = start(store := folder / str(number))
        # A random moment in each part of the run, from the making of the store to the last result.
        while len(entries(store)) < steps * number // max(1, kills - 1) and process.is_alive():
            time.sleep(0.005)
        time.sleep(0.1 * draws.random())
        process.kill()
        process.join()
        if has_store(store):
            Reader(store).settings()
        privplat.results(store)
        kept = entries(store)
        start(store).join()
        repeated = sum(entries(store).get(key) != written for key, written in kept.items())
        yield Trial(steps, len(kept), repeated, findings(store) == expected)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["privplat.core.run.runner", "timm", "kornia", "xgboost", "sklearn.ensemble"])
    with tempfile.TemporaryDirectory() as folder:
        trials = list(kill_and_resume(STUDY | {"workers": options.workers}, Path(folder), options.kills, processes))
    kept, same, repeated = ([getattr(one, name) for one in trials] for name in ("kept", "same", "repeated"))
    print(f"{len(trials)} kills, after {min(kept)} to {max(kept)} of {trials[0].steps} steps. The store always opened")
    print(f"{sum(same)} resumed to the same results, and {sum(repeated)} finished steps were computed again")
    sys.exit(not all(same) or any(repeated))


if __name__ == "__main__":
    main()
