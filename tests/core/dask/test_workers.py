"""Steps on Dask workers: started here, and on a cluster that shares no files with the driver."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest
import torch
from conftest import PLANTED, cli, evaluate, write_plugin
from distributed import Client

import privplat
from privplat import Defense, InputError, PrivplatError
from privplat.core.dask import clients

STUDY = {
    "defense": ["colorspace:epochs=1", "static", "few:sigma=0.1"],
    "attack": ["inversion:linear", "inversion:decoder,epochs=2", "matcher:cosine"],
    "hide": ["pixels", "identity"],
    "metric": ["mse", "auc"],
}
GAIN = """
    import os, signal
    from pathlib import Path
    from _factor import FACTOR
    class Gain(Defense):
        name = "gain"
        weights: Path
        fuse: str = ""
        def release(self, images):
            assert "privplat-" in str(self.weights) and "privplat-" in __file__, "these are the driver's own files"
            if self.fuse and not Path(self.fuse + ".blown").exists():
                Path(self.fuse + ".blown").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return images * FACTOR * float(self.weights.read_text())
    @hookimpl
    def privplat_defenses(): return [Gain]
"""


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def findings(report):
    numbers = [(r["defense"], r["attack"], r["metric"], r["value"], r["low"], r["high"]) for r in report.results]
    return numbers, [(r["score"], r["low"], r["verdict"], r["flags"], r["attackers"]) for r in report.summary]


def test_local_workers_give_exactly_what_one_process_does_and_listen_on_loopback_only(one_thread):
    class Broken(Defense):
        name = "broken"

        def release(self, images):
            raise ValueError(f"{torch.get_num_threads()} thread")

    def look():
        while not done.wait(0.5):
            for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
                try:
                    addresses.update(c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN)
                except psutil.Error:
                    continue

    done, addresses, environment = threading.Event(), set(), dict(os.environ)
    threading.Thread(target=look, daemon=True).start()
    study = STUDY | {"defense": [*STUDY["defense"], Broken]}
    together = evaluate(workers=2, store="many", **study)
    done.set()
    alone = evaluate(store="one", **study)
    assert findings(together) == findings(alone) and together.steps == alone.steps
    line = Broken.release.__code__.co_firstlineno + 1
    assert together.failures == alone.failures == [f"release broken: ValueError: 1 thread (test_workers.py:{line})"]
    assert len(addresses) >= 3 and {address.ip for address in addresses} == {"127.0.0.1"}
    assert os.environ.get("MKL_NUM_THREADS") == environment.get("MKL_NUM_THREADS")
    assert evaluate(workers=2, store="one", **STUDY).steps["computed"] == 0


def test_workers_share_out_the_threads_and_the_gpus(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    assert [clients.threads_each(workers) for workers in (1, 3, 32)] == [16, 5, 1]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_80"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", [(8, 0), (6, 1), (8, 6)].__getitem__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,6,7")
    assert [env["CUDA_VISIBLE_DEVICES"] for env in clients.gpus_for(3, torch.device("cuda"))] == ["5", "7", "5"]
    assert clients.gpus_for(2, torch.device("cuda:1")) == clients.gpus_for(2, torch.device("cpu")) == [{}, {}]


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers, as a user starts them, in a folder that has none of the study's files."""
    home = tmp_path_factory.mktemp("cluster")
    where = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    where += ["--scheduler-file", str(file := home / "scheduler.json")]
    worker = ["dask_worker", "--nthreads", "1", "--no-nanny", "--local-directory", str(home)]
    options = {"cwd": home, "env": os.environ | {"OMP_NUM_THREADS": "1"}, "stderr": subprocess.DEVNULL}
    processes = [
        subprocess.Popen([sys.executable, "-m", f"distributed.cli.{program}", *arguments, *where], **options)
        for program, *arguments in (["dask_scheduler", "--port", "0"], worker, worker)
    ]
    try:
        with Client(scheduler_file=str(file), timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield file, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gets_plugins_and_weights_survives_a_workers_death_and_never_runs_stale_code(cluster, one_thread):
    file, (scheduler, *workers) = cluster
    address = json.loads(file.read_text())["address"]
    folder = write_plugin("mine", "gain", GAIN)
    (folder / "_factor.py").write_text("FACTOR = 1")
    Path("weights.txt").write_text("1")
    deadly = f"gain:weights=weights.txt,fuse={Path('fuse').absolute()}"
    options = STUDY | {"plugins_dir": [PLANTED, folder], "scheduler": address}
    there = evaluate(**options | {"defense": [deadly, *STUDY["defense"]]})
    assert not there.failures and sorted(worker.poll() or 0 for worker in workers) == [-signal.SIGKILL, 0]
    assert there.summary[0]["score"] > 0.99
    here = evaluate(store="here", **STUDY)
    assert findings(there)[1][2:] == findings(here)[1] and set(findings(here)[0]) < set(findings(there)[0])
    assert len(list(file.parent.rglob("privplat-*"))) <= 1  # The dead worker's.

    sys.modules.pop("_factor")
    (folder := write_plugin("other", "gain", GAIN)).joinpath("_factor.py").write_text("FACTOR = 0")
    sys.path.remove(str(Path("mine").resolve()))
    again = {"defense": "gain:weights=weights.txt", "attack": "as-is", "plugins_dir": folder, "scheduler": str(file)}
    assert evaluate(**again).summary[0]["score"] == 0

    with pytest.MonkeyPatch.context() as patch, pytest.raises(PrivplatError, match=r"differs .* version of torch"):
        patch.setattr("privplat.core.engine.source_code._versions", lambda top: {top: "0.1"})
        evaluate(defense="blur", attack="as-is", scheduler=address)

    class Stopped(Defense):
        name = "stopped"

        def release(self, images):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(defense=Stopped, attack="as-is", scheduler=address)

    def cut():
        while len(privplat.overview()["runs"]) < 5:
            time.sleep(0.05)
        scheduler.kill()

    threading.Thread(target=cut, daemon=True).start()
    with pytest.raises(PrivplatError, match="run again to resume"):
        evaluate(seed=1, scheduler=address, **STUDY)


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(InputError, match="no Dask scheduler answers"):
        evaluate(defense="none", scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    assert not Path(".privplat").exists()


@pytest.mark.parametrize("options", [["--workers", 0], ["--workers", 2, "--scheduler", "127.0.0.1:1"]])
def test_workers_that_cannot_be_had_are_refused(options):
    run = cli("run", "--defense", "none", *options)
    assert run.exit_code == 2 and "workers" in run.stderr
