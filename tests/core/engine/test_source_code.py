"""Which code a key covers."""

import importlib
import itertools
import json
import os
import re
import shutil
from pathlib import Path

import pytest
from conftest import PLANTED, ROOT, evaluate, make_folder, python, stored
from test_cache import computed

from privplat import Rows
from privplat.core.engine import source_code
from privplat.core.engine.source_code import code_of
from privplat.core.engine.versions import STEPS
from privplat.core.steps.scan import Scan
from privplat.plugins.defenses.encoder import Encoder
from privplat.toolkit.faces import crop_face

RERUN = """
import json, sys, privplat
print(privplat.__file__)
def rerun():
    print([privplat.run(progress=False, **study).attrs["steps"]["computed"] for study in json.loads(sys.argv[1])])
rerun()
with open(sys.modules[privplat.Context.__module__].__file__, "a") as file:
    file.write("EDITED = True")
rerun()
"""


def test_moving_core_modules_and_rewording_the_core_keeps_the_cache_but_an_edit_under_a_process_does_not():
    small = {"plugins_dir": str(PLANTED), "size": 16, "device": "cpu", "folds": 1}
    studies = [
        small | {"dataset": "phantom:subjects=12", "defense": "pca:dims=2", "attack": "inversion:linear"},
        small | stored([[n % 2, n] for n in range(24)], tone=["a", "b"] * 12) | {"attack": "attribute:linear"},
    ]
    studies[0]["hide"], studies[1]["hide"] = "pixels", "tone"
    first = [evaluate(**study).steps["computed"] for study in studies]

    copy = Path(shutil.copytree(ROOT / "privplat", "copy/privplat")).resolve()
    moves = {Rows.__module__: "privplat.core.interface.renamed", Scan.__module__: "privplat.core.moved.scan"}
    moves[next(step for step, (name, _) in STEPS.items() if name == "attack").__module__] = "privplat.core.moved.attack"
    (copy / "core/moved").mkdir()
    (copy / "core/moved/__init__.py").touch()
    for old, new in moves.items():
        old_file, new_file = (copy.parent / f"{name.replace('.', '/')}.py" for name in (old, new))
        new_file.write_text("# A comment.\n" + old_file.read_text().replace('"""', '"""Reworded. ', 1))
        old_file.unlink()
    for file in copy.rglob("*.py"):
        text = before = file.read_text()
        for old, new in moves.items():
            (package, _, module), (new_package, _, new_module) = old.rpartition("."), new.rpartition(".")
            text = text.replace(f"from {old} import", f"from {new} import")
            text = text.replace(f'"{old.removeprefix("privplat.")}"', f'"{new.removeprefix("privplat.")}"')
            text = re.sub(rf"from {package} import {module}\b", f"from {new_package} import {new_module}", text)
        if text != before:
            file.write_text(text)

    run = python("-c", RERUN, json.dumps(studies), env=os.environ | {"PYTHONPATH": str(copy.parent)})
    assert run.stdout.splitlines() == [str(copy / "__init__.py"), "[0, 0]", str(first)], run.stderr


@pytest.mark.quick
def test_a_raised_version_recomputes_that_step(monkeypatch):
    study = {"defense": "thumb", "attack": "inversion:linear", "metric": "mse", "folds": 1}
    evaluate(**study)
    step = next(step for step, (name, _) in STEPS.items() if name == "score")
    monkeypatch.setitem(STEPS, step, ("score", STEPS[step][1] + 1))
    assert evaluate(**study).steps["computed"] == 1


@pytest.mark.parametrize("library", ["PIL", "pydicom"])
def test_a_new_image_library_decodes_again_and_repeats_no_attack_on_the_same_pixels(library, monkeypatch):
    study = {"dataset": make_folder("data"), "defense": "thumb", "attack": "inversion:linear", "folds": 1}
    evaluate(**study)
    versions = source_code._versions
    monkeypatch.setattr(source_code, "_versions", lambda top: {top: "99"} if top == library else versions(top))
    evaluate(**study)
    assert "decode folder:data" in computed()
    assert not [label for label in computed() if label.startswith(("release", "inversion"))]


def test_a_plugin_stops_at_the_core_unless_it_is_defined_there():
    def covered(thing):
        source_code.look_again()
        code_of(thing)
        return {file.relative_to(ROOT / "privplat").as_posix() for file in source_code.hashed}

    assert "core/data/stored/precision.py" in covered(Scan)
    assert "toolkit/faces.py" in (files := covered(crop_face)) and all(one.startswith("toolkit/") for one in files)
    assert {"core/encoders/base.py", "core/encoders/conventions.py", "toolkit/backbones.py"} < covered(Encoder)
    assert all(one.startswith(("core/encoders/", "toolkit/", "plugins/")) for one in covered(Encoder))


@pytest.mark.quick
def test_two_imported_files_that_swap_their_texts_give_another_digest(monkeypatch):
    Path("swapping.py").write_text("def f():\n    import one, other\n    return one.X - other.X")
    monkeypatch.syspath_prepend(".")
    function, digests = importlib.import_module("swapping").f, set()
    for texts in itertools.permutations(["X = 0", "X = 1"]):
        Path("one.py").write_text(texts[0])
        Path("other.py").write_text(texts[1])
        importlib.invalidate_caches()
        source_code.look_again()
        assert code_of(function).identified
        digests.add(code_of(function).digest)
    assert len(digests) == 2


def test_a_digest_notices_what_is_imported_from_the_core_but_not_from_where():
    def of(text):
        return source_code._scan(text.encode(), "")[0]

    assert of("from privplat.core.a import A, B") == of("from privplat.core.c import B\nfrom privplat.scoring import A")
    assert of("from privplat.core.a import A as X") != of("from privplat.core.a import B as X")
    assert of("from privplat.core.engine import keys as x") == of("from privplat.core.engine import graph as x")
    assert of("from privplat.toolkit.a import A") != of("from privplat.toolkit.b import A")
    assert of('"""A prompt."""') != of('"""Another."""')
