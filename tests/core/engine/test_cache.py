"""Work is repeated when, and only when, something that it depends on has changed."""

import importlib
import os
import py_compile
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from conftest import evaluate, make_folder, python, write_plugin
from PIL import Image

import privplat
from privplat import Defense
from privplat.core.engine.keys import digest
from privplat.core.interface import imports

DIM = """
    from pathlib import Path
    {imports}
    class Dim(Defense):
        name = "dim"
        gain: Path | None = None
        def release(self, images):
            return images * (float(self.gain.read_text()) if self.gain else {factor})
    @hookimpl
    def privplat_defenses(): return [Dim]
"""


def numbers(report, defense=None):
    rows = [one for one in report.results if defense in (None, one["defense"])]
    return [(one["attack"], one["metric"], one["value"], one["low"], one["high"], one["floor"]) for one in rows]


def dim(defense="dim"):
    return evaluate(defense=defense, attack="inversion:linear", plugins_dir="mine", folds=1)


@pytest.mark.quick
def test_an_unchanged_second_run_computes_nothing_and_adds_no_row():
    study = {"defense": "colorspace:epochs=1", "attack": ["inversion:linear", "attribute:linear"]}
    first, second = (evaluate(hide="pixels", keep="eye", **study) for _ in range(2))
    assert second.steps == {"computed": 0, "cached": first.steps["computed"], "failed": 0}
    assert (second.results, second.summary) == (first.results, first.summary)
    assert len(privplat.results()) == len(first.results)


def test_one_seed_gives_one_result_whatever_else_is_in_the_grid():
    study = {"attack": ["inversion:decoder,epochs=2", "inversion:linear"], "folds": 1}
    alone = evaluate(defense="colorspace:epochs=1", store="a", **study)
    among = evaluate(defense=["static", "colorspace:epochs=1"], store="b", **study)
    other = evaluate(defense="colorspace:epochs=1", store="a", seed=1, **study)
    assert numbers(alone) == numbers(among, "colorspace:rgb-hsv,epochs=1") != numbers(other)


@pytest.mark.parametrize("change", [{"size": 20}, {"precision": "bf16"}, {"limit": 50}, {"defense": "thumb:side=2"}])
def test_a_changed_option_is_recomputed(change):
    study = {"defense": "thumb", "attack": "inversion:decoder,epochs=2", "precision": "fp32", "folds": 1}
    before, after = evaluate(**study), evaluate(**study | change)
    assert after.steps["computed"] > 0
    assert numbers(after) != numbers(before)


@pytest.mark.quick
def test_a_plugins_changed_code_is_recomputed_and_supersedes_the_old_result():
    write_plugin("mine", "dim", DIM.format(imports="", factor=1))
    assert dim().summary[0]["score"] > 0.99
    write_plugin("mine", "dim", DIM.format(imports="# Only a comment.", factor=1))
    assert dim().steps["computed"] == 0
    write_plugin("mine", "dim", DIM.format(imports="", factor=0))
    assert dim().summary[0]["score"] < 0.01
    assert privplat.summary()["score"].round().tolist() == [0]
    assert "another version of this release, inversion:linear scored higher" in privplat.summary()["flags"][0][-1]
    assert privplat.summary(superseded=True)["score"].round().tolist() == [1, 0]


def test_a_change_in_a_file_that_a_plugin_imports_is_recomputed():
    write_plugin("mine", "dim", DIM.format(imports="from _settings import FACTOR", factor="FACTOR"))
    study = ["--defense", "dim", "--attack", "inversion:linear", "--dataset", "phantom:subjects=12", "--size", 16]
    verdicts = []
    for factor in ("1.0", "0"):
        Path("mine/_settings.py").write_text(f"FACTOR = {factor}\n")
        python("-m", "privplat", "run", *study, "--hide", "pixels", "--plugins-dir", "mine", check=True)
        verdicts += privplat.summary()["verdict"].tolist()
    assert verdicts == ["leak", "inconclusive"]


@pytest.fixture
def helper():
    """A plugin `dim` in the folder `mine`, with its factor in the file that is returned."""
    folder = write_plugin("mine", "dim", DIM.format(imports="from _gain import FACTOR", factor="FACTOR")).resolve()
    (file := folder / "_gain.py").write_text("FACTOR = 0")
    sys.path.append(str(folder))
    yield file
    restart()


def restart():
    """As far as the plugin's files go, what a new process knows."""
    for name in ("dim", "_gain"):
        sys.modules.pop(name, None)
        imports._ran.pop(str(Path(f"mine/{name}.py").resolve()), None)


def test_an_imported_class_is_cached_while_its_files_are_unchanged(helper):
    cls = importlib.import_module("dim").Dim
    assert dim(cls).steps["computed"] > 0 == dim(cls).steps["computed"]


@pytest.mark.parametrize("case", ["plugin", "helper", "helper of a folder's plugin", "reloaded", "old bytecode"])
def test_code_that_was_edited_after_its_import_files_nothing_under_the_new_codes_key(case, helper):
    if case == "old bytecode":
        py_compile.compile(helper, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        before = helper.stat()
        helper.write_text("FACTOR = 1")
        os.utime(helper, ns=(before.st_atime_ns, before.st_mtime_ns))
    old = importlib.import_module("dim").Dim
    if case == "plugin":
        write_plugin("mine", "dim", DIM.format(imports="", factor=1))
    elif case != "old bytecode":
        helper.write_text("FACTOR = 1.0")
    if case == "reloaded":
        importlib.reload(sys.modules["_gain"])
    by_name = "folder" in case
    assert dim("dim" if by_name else old).summary[0]["score"] < 0.01
    restart()
    shutil.rmtree("mine/__pycache__", ignore_errors=True)
    assert dim("dim" if by_name else importlib.import_module("dim").Dim).summary[0]["score"] > 0.99


def test_a_file_that_is_edited_between_its_hash_and_its_import_fails_the_step(helper):
    lazy = """
        from pathlib import Path
        class Dim(Defense):
            name = "dim"
            def release(self, images):
                Path("mine/_gain.py").write_text("FACTOR = 1.0")
                from _gain import FACTOR
                return images * FACTOR
        @hookimpl
        def privplat_defenses(): return [Dim]
    """
    write_plugin("mine", "dim", lazy)
    assert "_gain.py was edited during the run" in dim().failures[0]


def test_of_the_files_imported_before_privplat_only_an_edited_one_loses_its_key():
    script = """import pathlib, kept, edited
pathlib.Path("edited.py").write_text("def f(): return 1.0")
from privplat.core.engine import source_code
for one in (kept, edited):
    first = source_code.code_of(one.f)
    source_code.look_again()
    print(first == source_code.code_of(one.f))"""
    for name in ("kept", "edited"):
        Path(f"{name}.py").write_text("def f(): return 0")
    assert python("-c", script).stdout.split() == ["True", "False"]


@pytest.mark.parametrize("path", ["gain.txt", "~/gain.txt"])
def test_new_weights_at_the_same_path_are_recomputed(path, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    write_plugin("mine", "dim", DIM.format(imports="", factor=1))
    scores = []
    for gain in "01":
        Path("gain.txt").write_text(gain)
        scores.append(round(dim(f"dim:gain={path}").summary[0]["score"]))
    assert scores == [0, 1]


def test_a_class_that_no_file_identifies_is_never_taken_from_the_cache():
    def scaled(factor):
        class Scaled(Defense):
            name = "scaled"

            def release(self, images):
                return images * factor

        return Scaled

    reports = [evaluate(defense=scaled(factor), attack="inversion:linear") for factor in (0, 1)]
    assert [round(report.summary[0]["score"]) for report in reports] == [0, 1]


def test_data_is_known_by_content_not_by_place():
    study = {"defense": "thumb", "attack": ["inversion:linear", "attribute:linear"], "hide": ["pixels", "tone"]}
    first = evaluate(dataset=make_folder("a"), store="one", **study)
    study |= {"dataset": shutil.move("a", "b"), "store": shutil.move("one", "two")}
    assert evaluate(**study).steps["computed"] == 0

    table = Path("b/labels.csv")
    table.write_text(table.read_text().replace("s3,dark", "s3,light"))
    relabelled = evaluate(**study)
    assert 0 < relabelled.steps["computed"] < relabelled.steps["cached"]
    assert [one["score"] for one in relabelled.summary] < [one["score"] for one in first.summary]

    Image.new("RGB", (16, 16)).save("b/img/0_0.png")
    repainted = evaluate(**study)
    assert repainted.summary[0]["score"] != first.summary[0]["score"]
    assert len({report.summary[0]["fingerprint"] for report in (first, relabelled, repainted)}) == 3


def computed(store=".privplat"):
    """The labels of the steps that the latest run computed."""
    with closing(sqlite3.connect(f"{store}/results.sqlite")) as database:
        return {
            label for (label,) in database.execute("select label from steps where run_id = (select max(id) from runs)")
        }


@pytest.mark.parametrize("change", ["image", "label"])
@pytest.mark.quick
def test_one_changed_image_or_label_recomputes_the_folds_that_read_it_and_gives_a_fresh_stores_result(change):
    study = {
        "dataset": make_folder("data", 18),
        "defense": ["pca:dims=2", "thumb"],
        "hide": "tone",
        "attack": "attribute:linear",
    }
    fold = privplat.per_image(evaluate(**study).results[0]).set_index("file").fold["img/0_0.png"]
    scores, teaches, fits = ((fold - 1 - n) % 3 + 1 for n in range(3))
    if change == "image":
        Image.new("RGB", (16, 16)).save("data/img/0_0.png")
        expected = {f"fit pca:dims=2, fold {fits}"} | {
            f"attribute:linear on tone of pca:dims=2, fold {n}" for n in (1, 2, 3)
        }
        expected |= {f"attribute:linear on tone of thumb, fold {n}" for n in (scores, teaches)}
    else:
        Path("data/labels.csv").write_text(
            Path("data/labels.csv").read_text().replace("0_0.png,s0,dark", "0_0.png,s0,light")
        )
        expected = {f"attribute:linear on tone of {defense}, fold {teaches}" for defense in study["defense"]}
    again = evaluate(**study)
    assert {one for one in computed() if one.startswith(("fit", "attribute")) and "control" not in one} == expected
    assert numbers(again) == numbers(evaluate(store="fresh", **study))


def test_moving_a_weights_file_recomputes_nothing():
    write_plugin("mine", "dim", DIM.format(imports="", factor=1))
    Path("gain.txt").write_text("1")
    dim("dim:gain=gain.txt")
    assert dim(f"dim:gain={shutil.move('gain.txt', 'mine')}").steps["computed"] == 0


@pytest.mark.parametrize("damage", ["cut", "flipped", "lost", "score"])
def test_a_damaged_entry_is_recomputed(damage):
    first = evaluate(defense="thumb", attack="inversion:linear")
    file = max(Path(".privplat/cache").rglob("*.npy"), key=lambda file: file.stat().st_size)
    if damage == "score":
        file = next(one for one in Path(".privplat/cache").rglob("index.json") if "exposure" in one.read_text())
    data = file.read_bytes()
    file.unlink()
    if damage != "lost":
        flipped = data[:999] + bytes([data[min(999, len(data) - 1)] ^ 1]) + data[1000:]
        file.write_bytes({"cut": data[:500], "flipped": flipped, "score": data.replace(b": 0.", b": 1.", 1)}[damage])
    again = evaluate(defense="thumb", attack="inversion:linear")
    assert (again.steps["computed"], numbers(again)) == (1, numbers(first))


class Unsteady(Defense):
    """As training on a GPU is."""

    name = "unsteady"
    drawn = 0.0

    def fit(self, data):
        self.gain = Unsteady.drawn

    def release(self, images):
        return images * self.gain


@pytest.mark.quick
def test_what_was_made_from_a_lost_entry_goes_too_if_that_comes_out_differently(monkeypatch):
    study = {"defense": Unsteady, "attack": "inversion:linear", "folds": 1}
    assert evaluate(**study).summary[0]["score"] < 0.01
    next(one for one in Path(".privplat/cache").rglob("index.json") if "gain" in one.read_text()).unlink()
    monkeypatch.setattr(Unsteady, "drawn", 1.0)
    assert evaluate(**study).summary[0]["score"] > 0.99


@pytest.mark.quick
def test_keys_tell_arrays_apart_by_shape_and_type():
    zeros = [np.zeros(4, np.uint8), np.zeros((2, 2), np.uint8), np.zeros(2, np.uint16), [0, 0, 0, 0]]
    assert len(set(map(digest, zeros))) == 4
