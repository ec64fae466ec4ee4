import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import psutil
import pytest
from conftest import python, write_plugin

pytestmark = pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() == 1, reason="forks, on two cores")

RUN = "-m privplat run --dataset phantom:subjects=30,photos=2 --size 16 --hide eye --json --plugins-dir plugins"
METRIC = """
import os, pathlib, time

class Where(Metric):
    name = "where"
    targets = ("label",)
    fate: str = "live"

    def measure(self, guess, truth):
        pathlib.Path(f"in-{os.getpid()}").touch()
        if self.fate == "die" and os.getppid() != int(os.environ["TEST_PID"]):
            os.kill(os.getpid(), 9)
        if self.fate == "hang" and os.getppid() != int(os.environ["TEST_PID"]):
            pathlib.Path("hanging").touch()
            time.sleep(60)
        return (guess.argmax(1) == truth).float()

@hookimpl
def privplat_metrics():
    return [Where]
"""


def started(threads, options):
    write_plugin("plugins", "where", METRIC)
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "TEST_PID": str(os.getpid())}
    return [*RUN.split(), "--store", f"store-{threads}", *options.split()], environment


def values(threads, options):
    arguments, environment = started(threads, options)
    done = python(*arguments, env=environment)
    assert done.returncode == 0, done.stderr
    return [(row["attack"], row["metric"], row["value"], row["low"]) for row in json.loads(done.stdout)["results"]]


def test_steps_run_side_by_side_with_the_same_results_even_if_a_fork_dies():
    options = (
        "--defense noise --attack attribute:linear --attack attribute:plain --metric where --metric where:fate=die"
    )
    together = values(2, options)
    assert len(list(Path().glob("in-*"))) >= 3  # Two forks, and the driver after a death.
    assert len(together) == 4 and together == values(1, options)


@pytest.mark.parametrize("how, status", [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_fork_outlives_its_run(how, status):
    arguments, environment = started(2, "--defense none --attack attribute:linear --metric where:fate=hang")
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job inherits SIG_IGN.
    run = subprocess.Popen([sys.executable, *arguments], env=environment, stderr=subprocess.PIPE, preexec_fn=heeding)
    try:
        while not Path("hanging").exists():
            assert run.poll() is None, run.stderr.read()
            time.sleep(0.05)
        forks = psutil.Process(run.pid).children()
        run.send_signal(how)
        assert b"Traceback" not in run.communicate(timeout=20)[1]  # It ends once every fork has closed the pipe.
    finally:
        run.kill()
    assert forks and run.returncode == status
