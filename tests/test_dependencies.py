"""What pyproject.toml declares, against what the code imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

import torch
from conftest import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from privplat import Context
from privplat.plugins.attacks.boosting import Boosting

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
    names = {canonicalize_name(one.name) for one in declared("cluster", "dicom")}
    providers = packages_distributions()
    modules = set(imported("privplat")) - sys.stdlib_module_names - {"privplat"}
    assert {"joblib", "cloudpickle", "PIL"} < modules
    assert {module for module in modules if names.isdisjoint(map(canonicalize_name, providers[module]))} == set()


def test_every_dependency_has_a_lowest_version_to_test():
    bounded = {
        one.name: {part.operator for part in one.specifier} & {">=", "=="} for one in declared("cluster", "dicom")
    }
    assert [name for name, operators in bounded.items() if not operators] == []


def test_on_macos_xgboost_starts_no_threads_beside_torchs_and_is_otherwise_the_same(monkeypatch):
    attack, settings = Boosting(), {}
    attack.context = Context(0, torch.device("cpu"), "fp32")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    for platform in ("linux", "darwin"):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "platform", platform)
            settings[platform] = attack.estimator({}, 8, final=True).get_params()
    assert settings["linux"]["n_jobs"] == 4 and settings["darwin"] == settings["linux"] | {"n_jobs": 1}
