"""A step's version stands for the core's code in its key, so the same call must keep giving the same output.

Each call of a step in a few fixed studies is pinned in tests/saved/steps.json. REFRESH rewrites that file.
"""

import ast
import dataclasses
import functools
import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from conftest import SAVED, evaluate
from PIL import Image
from pinned import studies

from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import Step, ancestry
from privplat.core.engine.keys import digest
from privplat.core.engine.source_code import Code
from privplat.core.engine.versions import STEPS
from privplat.core.interface.plugin import Plugin
from privplat.core.plan import planner
from privplat.core.plan.builder import Builder
from privplat.targets import KINDS

PINS = SAVED / "steps.json"
REFRESH = "PRIVPLAT_REFRESH_PINS=1 pytest tests/core/engine/test_step_versions.py"
TOLERANCE = 5e-4
"""Relative to an array's root mean square. It passes a few pixels that round the other way, and not much more."""
TEXT = Path(studies.__file__).read_text()
SOURCES = {one.name: ast.get_source_segment(TEXT, one) for one in ast.parse(TEXT).body if hasattr(one, "name")}


class Unpinned(Exception):
    """The call involves a plugin of the product's, whose source is in its key."""


@functools.cache
def name_of(step):
    assert step.function in STEPS, f"{step.function.__name__} needs @versioned"
    arguments = step.arguments if step.keyed_by is None else step.keyed_by
    return digest(STEPS[step.function][0], step.seed, portable(arguments), portable(step.inputs))[:12]


def portable(value):
    """What a key holds, less the versions and what differs between machines: paths, and the last bits of floats."""
    if isinstance(value, Step):
        return name_of(value)
    if isinstance(value, Plugin):
        if not type(value).__module__.endswith(("studies", "studies_py")):
            raise Unpinned
        return [
            value.label,
            *(SOURCES[one.__name__] for one in type(value).__mro__ if one.__module__ == type(value).__module__),
        ]
    if isinstance(value, Code):
        return SOURCES["middle"]
    if dataclasses.is_dataclass(value):
        return {field.name: portable(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {name: portable(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [portable(item) for item in value]
    if isinstance(value, float | np.ndarray) and np.asarray(value).dtype.kind == "f":
        return np.asarray(np.arcsinh(value, dtype=float), np.float16)
    return value


def fingerprint(artifact):
    """Each array's type, size and a few random projections, which move by about as much as its values do."""
    found = {name: value for name, value in artifact.meta.items() if name != "content"}  # That is an exact hash.
    for name, array in artifact.arrays.items():
        values = np.nan_to_num(np.ravel(array).astype(float), nan=-7)
        size = np.sqrt(np.square(values).mean()) or 1
        projections = np.random.default_rng(0).choice([-1, 1], (3, len(values))) @ values / np.sqrt(len(values))
        found[f"{name} {array.dtype} {array.shape}"] = [np.log(size), *projections / size]
    return json.loads(json.dumps(found), parse_float=lambda text: round(float(text), 5))


def close(ours, theirs):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(close(ours[name], theirs[name]) for name in ours)
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(close, ours, theirs))
    return ours == (pytest.approx(theirs, abs=TOLERANCE, nan_ok=True) if isinstance(theirs, float) else theirs)


@dataclasses.dataclass
class Call:
    name: str
    version: int
    label: str
    output: object
    after: list[str]


def observe(chosen, monkeypatch):
    """Every call of a step, and the kinds of target that were met."""
    calls, kinds, settled = {}, set(), Executor._settled

    def watch(executor, step, outcome):
        with suppress(Unpinned):
            *after, own = map(name_of, ancestry([step]))
            assert step.label.startswith("unplanned") or outcome.status != "failed", outcome.trace
            output = fingerprint(executor.result(step)) if outcome.done else outcome.status
            calls[own] = Call(*STEPS[step.function], step.label, output, after)
        return settled(executor, step, outcome)

    with monkeypatch.context() as patch:
        patch.setattr(Executor, "_settled", watch)
        # As in a named study.
        patch.setattr(planner, "Builder", lambda *arguments: Builder(*arguments[:-1], one_size=True))
        for study in chosen:
            kinds |= {row["kind"] for row in evaluate(plugins_dir=Path(studies.__file__).parent, **study).summary}
    return calls, kinds


def compare(calls, file, refresh):
    """A call's output may change only with its step's version, or with the output of a call before it."""
    pins = {key: (step, output) for step, key, output in json.loads(file.read_text())}
    moved = {key for key in calls.keys() & pins.keys() if not close(calls[key].output, pins[key][1])}
    steps = {key: [call.name, call.version] for key, call in calls.items()}
    unraised = {
        calls[key].name: calls[key].label
        for key in sorted(moved)
        if steps[key] <= pins[key][0] and moved.isdisjoint(calls[key].after)
    }
    assert not unraised, (
        f"These steps give another output than before, in these calls: {unraised}. Users' caches hold the old one. "
        f"If the change is meant, raise the version in each one's @versioned, and then run: {REFRESH}"
    )
    if refresh:
        outputs = {key: pins[key][1] if key in pins.keys() - moved else call.output for key, call in calls.items()}
        lines = sorted(json.dumps([steps[key], key, outputs[key]]) for key in calls)
        file.write_text("[\n" + ",\n".join(lines) + "\n]\n")
    else:
        same = steps == {key: step for key, (step, _) in pins.items()}
        assert same, f"The steps' versions, or the calls that the studies make, are not those pinned. Run: {REFRESH}"


def test_no_step_changes_its_output_and_keeps_its_version(monkeypatch):
    calls, kinds = observe(studies.STUDIES, monkeypatch)
    names = {name for name, _ in STEPS.values()}
    assert len(names) == len(STEPS), "Two steps have one name"
    missed = (names - {call.name for call in calls.values()}) | (KINDS.keys() - kinds)
    assert not missed, f"Add a study to {studies.__file__} that reaches {missed}"
    compare(calls, PINS, bool(os.environ.get("PRIVPLAT_REFRESH_PINS")))


def test_a_changed_output_cannot_be_pinned_until_its_version_is_raised(monkeypatch, tmp_path):
    study, file = studies.STUDIES[5] | {"defense": studies.Converted}, tmp_path / "pins.json"
    file.write_text("[]")
    compare(observe([study], monkeypatch)[0], file, refresh=True)
    before = file.read_text()

    resize = Image.Image.resize
    monkeypatch.setattr(Image.Image, "resize", lambda image, size, _: resize(image, size, Image.Resampling.BICUBIC))
    calls, _ = observe([study | {"store": "second"}], monkeypatch)
    for refresh in (False, True):
        with pytest.raises(AssertionError, match=r"calls: {'decode': 'decode files'}.* raise the version"):
            compare(calls, file, refresh)
    assert file.read_text() == before

    decode = next(step for step, (name, _) in STEPS.items() if name == "decode")
    monkeypatch.setitem(STEPS, decode, ("decode", STEPS[decode][1] + 1))
    calls, _ = observe([study | {"store": "second"}], monkeypatch)
    with pytest.raises(AssertionError, match="not those pinned"):
        compare(calls, file, refresh=False)
    compare(calls, file, refresh=True)
    compare(calls, file, refresh=False)
