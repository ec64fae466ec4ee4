"""Each thing that can change a result changes the key."""

import importlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import write_plugin

from privplat import Defense
from privplat.core.engine import keys, source_code
from privplat.core.engine.graph import Hardware, Step
from privplat.core.engine.keys import digest
from privplat.core.steps.defense import ready_made

pytestmark = pytest.mark.quick


class Reader(Defense):
    name = "reader"
    path: Path | None = None
    text: str = ""

    def depends_on(self):
        return [Path("beside")]

    def release(self, images):
        return images


@pytest.fixture(autouse=True)
def forget_digests():
    yield
    source_code.look_again()


def test_every_part_of_a_step_but_its_label_enters_its_key():
    one, other = (Step("", ready_made, {"values": np.array([n])}) for n in (0, 1))
    step = Step("", ready_made, {"gain": 1}, {"a": one, "b": [other]}, 0, Hardware(torch.device("cpu"), "fp32"))
    changes = [
        {},
        {"seed": 1},
        {"arguments": {"gain": 2}},
        {"arguments": {"gain": Reader(text="a")}},
        {"arguments": {"gain": Reader(text="b")}},
        {"keyed_by": "a"},
        {"keyed_by": "b"},
        {"inputs": {"a": one, "b": [one]}},
        {"inputs": {"a": other, "b": [one]}},
        {"hardware": Hardware(torch.device("cpu"), "bf16")},
        {"hardware": Hardware(torch.device("cuda"), "fp32")},
    ]
    assert len({replace(step, **change).key for change in changes}) == len(changes)
    assert replace(step, label="another").key == step.key


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    ("parameters", "file"),
    [({"path": "w"}, "w"), ({"text": "w"}, "w"), ({"path": "models"}, "models/deep/w"), ({}, "beside")],
)
def test_the_content_of_a_file_that_a_plugin_reads_enters_its_key(parameters, file, large, monkeypatch):
    if large:
        monkeypatch.setattr(keys, "_LARGE_FILE", 0)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    digests = []
    for content in ("1", "22", "1"):
        Path(file).write_text(content)
        digests.append(digest(Reader(**parameters)))
    assert digests[0] == digests[2] != digests[1]


def test_another_version_of_a_library_that_a_plugin_imports_changes_its_key(monkeypatch):
    before, versions = digest(Reader()), source_code._versions
    monkeypatch.setattr(source_code, "_versions", lambda top: {top: "99"} if top == "torch" else versions(top))
    source_code.look_again()
    assert digest(Reader()) != before


def test_a_step_with_no_version_is_known_by_its_source(monkeypatch):
    monkeypatch.syspath_prepend(write_plugin("mine", "unversioned", "def step(context):\n    import unversioned_gain"))
    step, found = importlib.import_module("unversioned").step, set()
    for text in ("GAIN = 1", "GAIN = 2"):
        Path("mine/unversioned_gain.py").write_text(text)
        importlib.invalidate_caches()
        source_code.look_again()
        assert source_code.code_of(step).identified
        found.add(Step("", step).key)
    assert len(found) == 2
