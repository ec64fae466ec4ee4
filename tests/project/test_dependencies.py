"""What pyproject.toml declares, against what the code imports."""

import ast
import os
import sys
import tomllib
from importlib.metadata import packages_distributions

import numpy as np
import pytest
from conftest import ROOT, cli, make_folder, python
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from PIL import Image

from privplat.extras import MODULES

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def declared(*extras):
    lines = PROJECT["dependencies"] + [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    return [Requirement(line) for line in lines]


def imported(folder):
    """Every top-level name, also in functions and for type checking."""
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    names = {canonicalize_name(one.name) for one in declared(*MODULES)}
    providers = packages_distributions()
    modules = set(imported("privplat")) - sys.stdlib_module_names - {"privplat"}
    assert {"xgboost", "cloudpickle", "PIL"} < modules
    assert {module for module in modules if names.isdisjoint(map(canonicalize_name, providers[module]))} == set()


def test_every_dependency_has_a_lowest_version_to_test():
    bounded = {one.name: {part.operator for part in one.specifier} & {">=", "=="} for one in declared(*MODULES)}
    assert [name for name, operators in bounded.items() if not operators] == []


@pytest.mark.parametrize(
    ("extra", "arguments"),
    [
        ("cluster", ["run", "--defense", "none", "--workers", 2]),
        ("high-depth", ["run", "--defense", "none", "--dataset", "deep", "--hide", "pixels", "--size", 16]),
        ("onnx-export", ["export", "--defense", "pca", "--out", "pca.onnx"]),
    ],
)
def test_what_needs_an_extra_names_it(extra, arguments, monkeypatch):
    Image.fromarray(np.eye(16, dtype=np.uint16) * 999).save(make_folder("deep") / "img" / "0_0.png")
    monkeypatch.setitem(sys.modules, MODULES[extra][0], None)
    run = cli(*arguments)
    assert run.exit_code == 2 and f'pip install ".[{extra}]"' in run.stderr
    assert MODULES[extra][0] in {one.name for one in declared(extra)} - {one.name for one in declared()}


AS_ON_MACOS = """
import os, types, numpy, torch, xgboost
from privplat import Context
from privplat.plugins.attacks import boosting

attack = boosting.Boosting()
attack.context = Context(0, torch.device("cpu"), "fp32")
rows = numpy.random.default_rng(0).normal(size=(3000, 8))
torch.set_num_threads(2)
before, guesses = len(os.listdir("/proc/self/task")), []
for platform in ("darwin", "linux"):
    boosting.sys = types.SimpleNamespace(platform=platform)
    guesses += attack.answers([{"max_depth": 2}], rows, (rows[:, 0] > 0).astype(int), rows, final=True)
    print(len(os.listdir("/proc/self/task")) > before, torch.get_num_threads())
print(numpy.array_equal(*guesses))
"""


@pytest.mark.skipif(sys.platform != "linux" or os.cpu_count() == 1, reason="counts threads in /proc")
def test_on_macos_xgboost_starts_no_thread_and_guesses_the_same():
    run = python("-c", AS_ON_MACOS, env=os.environ | {"OMP_NUM_THREADS": "2"})
    assert run.stdout.splitlines() == ["False 2", "True 2", "True"], run.stderr
