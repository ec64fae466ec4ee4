import json
import os
from dataclasses import asdict
from pathlib import Path

import pytest
from conftest import make_folder, python

from privplat.core.config import catalog
from privplat.core.config.registry import KINDS, Registry

HEAVY = {"torch", "timm", "sklearn", "xgboost", "kornia"}


def test_the_catalog_says_what_the_built_in_modules_hold(monkeypatch):
    monkeypatch.setattr(catalog, "built_in", dict)
    registry = Registry()
    found = [asdict(one) for kind in KINDS for one in registry.entries(kind) if one.origin.startswith("privplat.")]
    assert not registry.problems
    if os.environ.get("PRIVPLAT_REFRESH_PINS"):
        Path(str(catalog.FILE)).write_text("[\n" + ",\n".join(map(json.dumps, found)) + "\n]\n")
    assert json.loads(catalog.FILE.read_bytes()) == found, "refresh it: PRIVPLAT_REFRESH_PINS=1 pytest " + __file__


def loaded_by(*arguments):
    done = python("-X", "importtime", "-m", "privplat", *arguments)
    lines = done.stderr.splitlines()
    modules = {line.rpartition("|")[2].strip() for line in lines if line.startswith("import time:")}
    return done, modules & HEAVY


@pytest.mark.parametrize(
    "arguments, status, says",
    [
        ("plugins", 0, "k-attribute:robust"),
        ("inspect data", 0, "tone"),
        ("run --defense blurr", 2, "'blur'"),
        ("run --defense blur+noise:sigm=1", 2, "'sigma'"),
        ("run --defense blur --attack attribute:lineer", 2, "'linear'"),
        ("run --defense blur --dataset data --hide ton", 2, "'tone'"),
    ],
)
def test_names_are_listed_and_checked_without_the_heavy_libraries(arguments, status, says):
    make_folder("data")
    done, heavy = loaded_by(*arguments.split())
    assert (done.returncode, heavy) == (status, set())
    assert says in done.stdout + done.stderr


def test_a_cached_run_loads_torch_alone():
    make_folder("data")
    arguments = [
        "run",
        "--dataset",
        "data",
        "--defense",
        "pca:dims=4",
        "--hide",
        "tone",
        "--attack",
        "attribute:forest",
        "--folds",
        "1",
    ]
    assert "sklearn" in loaded_by(*arguments)[1]
    done, heavy = loaded_by(*arguments)
    assert (done.returncode, heavy) == (0, {"torch"})
