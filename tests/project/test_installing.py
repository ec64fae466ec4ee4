"""Real installs, into an environment that borrows this one's libraries but cannot import the checkout."""

import json
import re
import shlex
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
from conftest import ROOT, python

from privplat.conclusion import commands

OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index", "--quiet"]
MAIN_JOB = ["run", "--defense", "colorspace:rgb-hsv", "--attack", "inversion", "--json"]
DEMO = shlex.split(commands.DEMO)[1:]


def call(*command):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def scripts(tmp_path):
    venv.create(tmp_path / "env")
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "env" / "bin"


@pytest.fixture
def repository(tmp_path):
    copy = tmp_path / "repository"
    shutil.copytree(ROOT / "privplat", copy / "privplat")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        call(*git, *command)
    return copy


def install(scripts, what):
    call(scripts / "python", "-m", "pip", "install", "--ignore-installed", *OFFLINE, what)
    where = call(scripts / "python", "-c", "import privplat; print(privplat.__file__)")
    assert Path(where.strip()).is_relative_to(scripts.parent)


def test_the_wheel_runs_the_demo_and_finds_the_installed_example(scripts, repository, monkeypatch):
    monkeypatch.setenv("HF_HOME", "no-models")
    python("-m", "pip", "wheel", *OFFLINE, "--wheel-dir", "wheels", repository, check=True)
    install(scripts, next(Path("wheels").glob("*.whl")))
    printed = subprocess.check_output([scripts / "privplat", *DEMO], stderr=subprocess.STDOUT, text=True)
    assert len(printed.splitlines()) <= 25 and not re.search("warning|inconclusive|settled|^!", printed, re.MULTILINE)
    assert commands.DEMO in (ROOT / "Makefile").read_text() and not Path("no-models").exists()
    pixels, grade = json.loads(call(scripts / "privplat", "results", "--json"))["summary"]
    assert (pixels["verdict"], pixels["missing"], pixels["flags"] + grade["flags"]) == ("leak", [], [])

    call(scripts / "privplat", "report", "--out", "report.html")
    page = "from streamlit.testing.v1 import AppTest; from privplat.dashboard.server import SCRIPT; "
    page += "print([one.proto.body for one in AppTest.from_file(SCRIPT).run(timeout=60).get('html')])"
    assert "It leaks pixels" in call(scripts / "python", "-c", page)

    example = shutil.copytree(ROOT / "examples" / "posterize", "example")
    install(scripts, f"./{example}")
    study = ["--defense", "posterize:levels=2/8", "--attack", "inversion:linear", "--hide", "pixels", "--size", 16]
    coarse, fine = json.loads(call(scripts / "privplat", "run", *study, "--json"))["summary"]
    assert 0.05 < coarse["score"] < fine["score"]
    assert "1 passed" in call(scripts / "python", "-m", "pytest", example)


def test_an_install_from_git_runs_the_main_job(scripts, repository):
    install(scripts, f"git+file://{repository}")
    output = json.loads(call(scripts / "privplat", *MAIN_JOB, "--size", 16, "--folds", 1))
    assert (output["summary"][0]["verdict"], output["steps"]["failed"]) == ("leak", 0)
