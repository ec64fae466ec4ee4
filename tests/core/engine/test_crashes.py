"""Kills, Ctrl-C, a full disk, and several runs at once."""

import errno
import multiprocessing
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, evaluate, python, write_plugin
from killing import entries, findings, kill_and_resume
from sklearn.neural_network import MLPClassifier

import privplat
from privplat import Defense
from privplat.storage import schema
from privplat.storage.reader import Reader
from privplat.storage.store import Store, has_store

STUDY = {"defense": ["pca:dims=4", "static"], "attack": "inversion:linear", "metric": "mse"}


@pytest.fixture(scope="module")
def processes():
    """They are forked from one that has torch loaded, and has not used it."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["privplat.core.run.runner", "timm", "kornia", "xgboost", "sklearn.ensemble"])
    return context


def test_a_killed_run_resumes_to_the_same_result_and_repeats_no_finished_step(processes):
    options = {"dataset": "phantom:subjects=30", "size": 16, "hide": "pixels", "defense": ["pca:dims=4", "noise"]}
    trials = list(kill_and_resume(options | {"attack": "inversion:linear"}, Path.cwd(), 3, processes))
    assert all(trial.same and trial.repeated == 0 for trial in trials)
    assert any(0 < trial.kept < trial.steps for trial in trials)


def test_a_kill_inside_a_transaction_leaves_a_store_that_even_a_reader_opens():
    evaluate(**STUDY)
    vandal = """import os, sqlite3
database = sqlite3.connect(".privplat/results.sqlite")
database.execute("pragma cache_size = 1")
database.execute("update evaluations set score = 0, reason = zeroblob(1000000)")
os.kill(os.getpid(), 9)"""
    python("-c", vandal)
    assert Path(".privplat/results.sqlite-journal").stat().st_size
    reader = Reader(None)
    assert reader.evaluations(reader.settings()[0]["key"])[0]["score"] > 0.1


class Slow(Defense):
    name = "slow"
    slow = True
    budget = 0

    def release(self, images):
        if (left := Slow.budget - len(images)) < 0:
            raise KeyboardInterrupt
        Slow.budget = left
        return (images + 0.1 * self.context.noise(images)).clamp(0, 1)


def test_a_slow_release_resumes_by_chunk(monkeypatch):
    study = {"dataset": "tones:subjects=300", "attack": "as-is", "metric": "mse"}
    monkeypatch.setattr(Slow, "budget", 260)
    with pytest.raises(KeyboardInterrupt):
        evaluate(defense=Slow, **study)
    Slow.budget = 300 - 256
    resumed = evaluate(defense=[Slow, "noise"], **study)
    assert Slow.budget == 0 and resumed.results[0]["value"] == resumed.results[1]["value"]


@pytest.fixture
def ctrl_c():
    """As at a terminal, even if the tests were started with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, before)


class Stubborn(Defense):
    name = "stubborn"
    train = None

    def fit(self, data):
        self.gain = 0.0 if Stubborn.train else 1.0
        if Stubborn.train:
            Stubborn.train()

    def release(self, images):
        return images * self.gain


@pytest.mark.parametrize("way", ["ignored", "own handler", "another error"])
def test_a_step_that_swallows_ctrl_c_stops_the_run_and_is_not_cached(way, ctrl_c, monkeypatch):
    def train():
        if way == "own handler":
            signal.signal(signal.SIGINT, lambda *_: None)
        try:
            ctrl_c()
        except KeyboardInterrupt:
            if way == "another error":
                raise privplat.NotApplicable from None

    study = {"defense": Stubborn, "attack": "as-is", "folds": 1}
    reading, writing = socket.socketpair()
    writing.setblocking(False)
    earlier = signal.set_wakeup_fd(writing.fileno())
    with monkeypatch.context() as patch, reading, writing:
        patch.setattr(Stubborn, "train", train)
        try:
            with pytest.raises(KeyboardInterrupt):
                evaluate(**study)
        finally:
            assert signal.set_wakeup_fd(earlier) == writing.fileno()
        assert reading.recv(9, socket.MSG_DONTWAIT) == bytes([signal.SIGINT])  # The earlier listener heard it too.
    assert privplat.results().empty and evaluate(**study).summary[0]["score"] > 0.99


@pytest.mark.parametrize("thread", ["main", "another"])
def test_a_half_trained_perceptron_is_not_cached(thread, ctrl_c, monkeypatch):
    def interrupted(*arguments):
        if thread == "main":
            ctrl_c()
        raise KeyboardInterrupt

    study = {"dataset": "tones", "defense": "thumb", "hide": "tone", "attack": "attribute:mlp", "folds": 1}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt), ThreadPoolExecutor(1) as pool:
        patch.setattr(MLPClassifier, "_backprop", interrupted)
        evaluate(**study) if thread == "main" else pool.submit(evaluate, **study).result()
    assert evaluate(**study).summary[0]["score"] > 0.99


def test_a_run_that_starts_while_an_earlier_ctrl_c_is_handled_goes_on():
    with suppress(KeyboardInterrupt):
        try:
            raise KeyboardInterrupt
        finally:
            report = evaluate(defense="thumb", attack=["as-is", "inversion:linear"], folds=1)
    assert report.results


def test_ctrl_c_stops_a_run_that_is_inside_a_library():
    source = """
        import hashlib, pathlib
        class Deaf(Defense):
            name = "deaf"
            def release(self, images):
                pathlib.Path("inside").touch()
                hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)  # Half an hour, with no way in for Python.
        @hookimpl
        def privplat_defenses(): return [Deaf]
    """
    arguments = ["--defense", "deaf", "--dataset", "phantom:subjects=12", "--hide", "pixels", "--size", "16"]
    command = [sys.executable, "-m", "privplat", "run", *arguments, "--plugins-dir", write_plugin("p", "deaf", source)]
    restored = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **restored) as process:
        while not Path("inside").exists() and process.poll() is None:
            time.sleep(0.1)
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        try:
            said = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "to resume" in said and "Traceback" not in said
    assert privplat.results().empty and entries(Path(".privplat"))


def test_two_runs_and_a_reader_share_a_new_store(processes):
    options = {"dataset": "phantom:subjects=30", "size": 16, "hide": "pixels", "attack": "inversion:linear"}
    options |= {"defense": ["pca:dims=2/4/8", "noise"], "progress": False}
    runs = [processes.Process(target=privplat.run, kwargs=options | {"store": Path("s").absolute()}) for _ in range(2)]
    for run in runs:
        run.start()
    while any(run.is_alive() for run in runs):
        if has_store("s"):
            reader = Reader("s")
            rows = [row for setting in reader.settings() for row in reader.evaluations(setting["key"])]
            assert all(row["score"] is not None and row["attackers"] for row in rows) and reader.runs(5) is not None
        time.sleep(0.05)
    privplat.run(store="alone", **options)
    assert [run.exitcode for run in runs] == [0, 0]
    assert findings(Path("s")) == pytest.approx(findings(Path("alone")))
    with Store("s") as store, store.session() as session:
        assert [session.query(table).count() for table in (schema.Evaluation, schema.Result)] == [4, 12]


@pytest.mark.parametrize("where", ["cache", "scratch", "database"])
def test_a_full_disk_is_named_and_loses_nothing(where, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def cramped(store):
        connection = connect(store)
        connection.execute("pragma max_page_count = 1")
        return connection

    evaluate(**STUDY)
    results, connect = privplat.results(), Store._connect
    with monkeypatch.context() as patch:
        if where == "cache":
            patch.setattr(np, "save", full)
        elif where == "scratch":
            patch.setattr("privplat.core.interface.memory.blank", full)
        else:
            patch.setattr(Store, "_connect", cramped)
        run = cli("run", "--defense", "blur", "--attack", "as-is", "--hide", "pixels", "--size", 16)
    assert run.exit_code == 1 and "is full" in run.stderr and "drop-cache" in run.stderr
    assert privplat.results().equals(results) and evaluate(**STUDY).steps["computed"] == 0
    with closing(sqlite3.connect(".privplat/results.sqlite")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
