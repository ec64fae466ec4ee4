"""Seeing a store's size, deleting from it, and a dry run."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from conftest import cli, evaluate, make_folder

import privplat
from privplat import PrivplatError
from privplat.storage.reader import Reader
from privplat.storage.store import Store

SAVED = Path(__file__).parent / "saved"
QUICK = {"defense": "thumb", "attack": "inversion:linear"}


def cached(store=".privplat"):
    return {path.relative_to(store) for path in Path(store, "cache").rglob("*") if path.is_file()}


def test_a_dataset_goes_with_all_that_came_from_it_and_the_other_stays_whole():
    evaluate(**QUICK)
    before, results = cached(), privplat.results()
    evaluate(dataset=make_folder("clinic"), **QUICK)
    evaluate(dataset="clinic", seed=1, **QUICK)
    (half_written := Path(".privplat/cache/ab/.writing-x")).mkdir(parents=True)
    found = json.loads(cli("store", "--json").stdout)
    assert [one["runs"] for one in found["datasets"] if "clinic" in one["dataset"]] == [[2, 3]]
    assert found["cache"] == sum(Path(".privplat", file).stat().st_size for file in cached())

    refused = cli("store", "delete", "--dataset", "folder:clinic")
    assert refused.exit_code == 2 and "runs 2, 3" in refused.stderr and len(privplat.results()) == 9
    assert cli("store", "delete", "--dataset", "folder:clinic", "--yes").exit_code == 0
    assert cached() == before and not half_written.exists() and privplat.results().equals(results)
    assert not any(word in Path(".privplat/results.sqlite").read_bytes() for word in (b"clinic", b"img/0_0"))
    assert evaluate(**QUICK).steps["computed"] == 0


def test_a_run_takes_only_its_own_attacks_and_what_is_left_rules_nothing_out():
    weak = evaluate(defense="thumb", attack="inversion:decoder,epochs=1")
    before = cached()
    evaluate(defense=["thumb", "none"], attack="inversion:linear")
    evaluate(defense="thumb", attack="inversion:decoder,epochs=1")
    gone = privplat.delete(run=2)
    (left,) = privplat.summary().to_dict("records")
    assert (gone["evaluations"], gone["reduced"], cached()) == (1, 1, before)
    assert (left["score"], left["verdict"]) == (pytest.approx(weak.summary[0]["score"]), "inconclusive")
    assert "inversion:linear went with a deleted run" in left["flags"][-1]
    assert privplat.delete(run=3)["reduced"] == 0 and len(privplat.results()) == 3
    privplat.delete(run=1)
    assert privplat.results().empty and not cached() and privplat.overview()["datasets"] == []


def test_a_run_that_stored_no_result_is_deleted_with_its_images():
    def stop(images):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(dataset=make_folder("clinic"), defense=stop)
    assert cached() and "interrupted" in cli("store").stdout
    privplat.delete(dataset="folder:clinic")
    assert not cached()


def test_two_folders_of_one_name_are_told_apart_and_fitting_for_export_is_a_run():
    evaluate(dataset=make_folder("a/images"), **QUICK)
    before = cached()
    privplat.export("pca.safetensors", defense="pca", dataset=make_folder("b/images", 14), size=16, progress=False)
    with pytest.raises(privplat.InputError, match="a/images, b/images"):
        privplat.delete(dataset="folder:images")
    privplat.delete(dataset="b/images")
    assert cached() == before and len(privplat.results()) == 3


def test_dropping_the_cache_keeps_the_results_and_they_come_out_the_same_again():
    first = evaluate(store="s", **QUICK)
    assert cli("store", "--store", "s", "drop-cache").exit_code == 0
    assert not cached("s") and len(privplat.results("s")) == 3
    again = evaluate(store="s", **QUICK)
    assert (again.steps, again.summary) == (first.steps, first.summary) and len(privplat.results("s")) == 3


def test_nothing_is_deleted_under_a_run():
    evaluate(**QUICK)
    with Store().in_use(), pytest.raises(PrivplatError, match="another command is using it"):
        privplat.drop_cache()
    assert cached()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "say what to delete"), (["--run", 1, "--run", 9], "no run 9"), (["--dataset", "fantom"], "Did you mean")],
)
def test_a_wrong_name_deletes_nothing(arguments, message):
    evaluate(**QUICK)
    run = cli("store", "delete", "--yes", *arguments)
    assert run.exit_code == 2 and message in run.stderr and len(privplat.results()) == 3


def old_store():
    Path("s").mkdir()
    return Path(shutil.copy(SAVED / "store-0001.sqlite", "s/results.sqlite"))


def test_the_first_formats_runs_can_be_deleted_and_survive_the_deletion_of_others():
    database = old_store()
    assert Reader("s").settings()
    results = privplat.results("s")
    evaluate(store="s", seed=5, **QUICK)
    *old, new = privplat.overview("s")["runs"]
    privplat.delete(run=new["run"], store="s")
    assert privplat.results("s").equals(results)
    privplat.delete(dataset=old[0]["dataset"], store="s")
    with closing(sqlite3.connect(database)) as connection:
        tables = ("runs", "steps", "uses", "settings", "evaluations", "attempts", "results")
        assert [connection.execute(f"select count(*) from {table}").fetchone()[0] for table in tables] == [0] * 7


def test_an_old_store_that_cannot_be_written_opens_and_stays_as_it_is(monkeypatch):
    database = old_store()
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)
    assert len(privplat.results("s")) and Reader("s").settings()
    assert database.read_bytes() == (SAVED / "store-0001.sqlite").read_bytes()


def test_a_dry_run_writes_nothing_and_foretells_the_run():
    study = {"dataset": "phantom:subjects=30", "size": 16, "hide": "pixels", "attack": ["inversion:linear", "as-is"]}
    cold = privplat.dry_run(defense="pca", **study)
    assert not cold["cached"] and "fit pca, fold 1" in cold["compute"] and not Path(".privplat").exists()
    assert "as-is on pixels of pca, fold 1" in cold["if_it_fits"]
    computed = evaluate(defense="pca", **study).steps["computed"]
    files, warm = cached(), privplat.dry_run(defense="pca", **study)
    assert (len(warm["cached"]), warm["compute"], warm["if_it_fits"]) == (computed, [], [])

    more = study | {"defense": "pca", "attack": ["inversion:linear", "inversion:nearest"]}
    due = privplat.dry_run(**more)["compute"]
    assert cached() == files and len(privplat.overview()["runs"]) == 1
    assert all("inversion:nearest" in label for label in due) and evaluate(**more).steps["computed"] == len(due)
    lines = cli(
        "run", "--defense", "none", "--dataset", study["dataset"], "--size", 16, "--dry-run"
    ).stdout.splitlines()
    assert {"cached      decode phantom:subjects=30", "compute     release none"} < set(lines)
