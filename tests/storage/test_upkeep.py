"""Seeing a store's size, deleting from it, and a dry run."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from conftest import SAVED, cli, evaluate, make_folder

import privplat
from privplat import PrivplatError
from privplat.storage.reader import Reader
from privplat.storage.store import Store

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
        if len(images) > 4:  # Not while it is tried out, before the run.
            raise KeyboardInterrupt
        return images

    with pytest.raises(KeyboardInterrupt):
        evaluate(dataset=make_folder("clinic"), defense=stop)
    assert cached() and "interrupted" in cli("store").stdout
    privplat.delete(dataset="folder:clinic")
    assert not cached()


def test_two_folders_of_one_name_are_told_apart_and_fitting_for_export_is_a_run():
    evaluate(dataset=make_folder("a/images"), **QUICK)
    before = cached()
    privplat.export("pca.safetensors", defense="pca", dataset=make_folder("b/images", 14), size=16, progress=False)
    with pytest.raises(privplat.InputError, match=r"a/images \(--run 1\), .*b/images \(--run 2\)"):
        privplat.delete(dataset="folder:images")
    privplat.delete(dataset="b/images")
    assert cached() == before and len(privplat.results()) == 3


def test_dropping_the_cache_keeps_the_results_and_they_come_out_the_same_again():
    first = evaluate(store="s", **QUICK)
    assert cli("store", "--store", "s", "drop-cache").exit_code == 0
    assert not cached("s") and len(privplat.results("s")) == 3
    again = evaluate(store="s", **QUICK)
    assert (again.steps, again.summary) == (first.steps, first.summary) and len(privplat.results("s")) == 3


def contents(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_symlink() or path.is_file()]
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in files}


def put(path, content="mine"):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def hashed(word):
    key = hashlib.sha256(word.encode()).hexdigest()
    return Path("cache", key[:2], key)


@pytest.mark.parametrize("verb", [["drop-cache"], ["delete", "--run", 1, "--yes"]])
def test_all_that_privplat_wrote_goes_and_nothing_else(verb):
    for name in ("cache/notes.txt", "cache/models/best/0.npy", "cache/ab/.writing-a-book/one.txt", "elsewhere/0.npy"):
        put(name)
    put("cache/.workers-settings/rota.txt")
    put(hashed("blob"))
    put(hashed("reference"), hashed("blob").name)
    put(hashed("folder") / "0.npy")
    put(hashed("folder") / "index.json", '{"arrays": ["x"], "meta": {}}')
    Path("cache/linked").symlink_to("../elsewhere")
    Path("cache/ab/.writing-link").symlink_to("../../elsewhere")
    mine = contents("cache")
    evaluate(store=".", **QUICK)
    ours = contents("cache").keys() - mine.keys()
    first, damaged, emptied, *_ = sorted({file.parent for file in ours if file.name == "0.npy"})
    pointer, *_ = sorted(file for file in ours if len(file.parts) == 3)
    put(damaged / "index.json", "{")
    (emptied / "index.json").unlink()
    pointer.write_text("")
    hashed("unrecorded").parent.mkdir(exist_ok=True)
    shutil.copytree(first, hashed("unrecorded"))
    put(first.parent / ".writing-k1ll3d_x" / first.name / "0.npy")
    put(first.parent / ".writing-k1ll3d_x/replaced/0.npy")
    put("cache/.workers-k1ll3d_x/dask-scratch-space/worker-1/storage/spilled")
    size = sum(len(content) for path, content in contents("cache").items() if path not in mine)
    mine |= {put(first / name): b"mine" for name in ("notes.txt", "99.npy", "more/0.npy")}
    mine |= contents(shutil.copytree(first, Path("cache/backup", first.name)))
    (link := first.with_name(first.name[:2].ljust(64, "0"))).symlink_to(Path("../backup", first.name))
    mine[link] = link.readlink()

    assert privplat.overview(".")["cache"] == size
    run = cli("store", *verb, "--store", ".")
    assert run.exit_code == 0 and (verb != ["drop-cache"] or f"Freed {size / 1000:,.1f} kB" in run.stderr)
    assert contents("cache") == mine and Path("elsewhere/0.npy").exists() and privplat.overview(".")["cache"] == 0
    assert not damaged.exists() and not list(Path("cache").rglob("*k1ll3d_x"))

    evaluate(store=".", **QUICK)  # It writes an entry where the user's files are.
    assert mine.items() <= contents("cache").items()


def test_an_entry_of_the_first_format_that_no_run_recorded_goes_too():
    database = old_store()
    index = {"arrays": ["images"], "sizes": [4], "meta": {}, "origin": {"seconds": 1.0, "curves": {}}}
    put(database.parent / hashed("killed") / "index.json", json.dumps(index))
    put(database.parent / hashed("killed") / "0.npy")
    assert privplat.drop_cache("s") == len(json.dumps(index)) + 4 and not cached("s")


@pytest.mark.parametrize(
    ("name", "script"),
    [
        ("results.sqlite", "create table scores (x)"),
        ("results.sqlite", "create table alembic_version (version_num); insert into alembic_version values ('0001')"),
        ("results.sqlite", "pragma user_version = 7"),
        ("in-use.lock", "pragma journal_mode = wal; create table holders (x)"),
    ],
)
def test_a_database_that_is_not_ours_is_refused_untouched(name, script):
    if name != "results.sqlite":
        Store(".", create=True)
    with closing(sqlite3.connect(name)) as database:
        database.executescript(script)
    before = contents(".")
    for verb in (["store", "drop-cache"], ["run", "--defense", "none", "--size", 16, "--hide", "pixels"]):
        run = cli(*verb, "--store", ".")
        assert run.exit_code == 2 and f"privplat did not write {name}" in run.stderr
    assert contents(".") == before


def test_an_empty_file_is_no_store_to_delete_from():
    Path("results.sqlite").touch()
    assert cli("store", "drop-cache", "--store", ".").exit_code == 2 and contents(".") == {Path("results.sqlite"): b""}


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Enters a run on `dataset`, as typed in `folder`, and stays there. An `old` one is as 0.3.0 recorded it."""
    monkeypatch.setenv("PRIVPLAT_STORE", str(tmp_path / "store"))
    make_folder("a/data"), make_folder("copy/data"), make_folder("b/data", 14)

    def start(folder, dataset="./data", old=False, **options):
        monkeypatch.chdir(tmp_path / folder)
        privplat.export(
            out := tmp_path / "pca.safetensors",
            defense="pca:dims=2",
            dataset=dataset,
            size=16,
            progress=False,
            **options,
        )
        out.unlink()
        with closing(sqlite3.connect(tmp_path / "store/results.sqlite")) as database, database:
            forget = (
                "update runs set study = json_remove(study, '$.dataset_paths') where id = (select max(id) from runs)"
            )
            database.execute(f"{forget} and {old}")

    return start


def runs_left():
    return [run["run"] for run in privplat.overview()["runs"]]


def test_a_relative_path_means_the_dataset_that_lies_there_however_it_is_spelled(start, tmp_path):
    start("b"), start("copy"), start("a")
    Path("link").symlink_to("data")
    for spelling in ("data", "../a/data/", "link", tmp_path / "a/data", "folder:path=data"):
        start("a", spelling, limit=20)
    assert [one["runs"] for one in privplat.overview()["datasets"]] == [[1], [2], [3, 4, 5, 6, 7, 8]]
    assert "several datasets" in cli("store", "delete", "--yes", "--dataset", "folder:data").stderr
    shutil.rmtree("data")
    run = cli("store", "delete", "--yes", "--dataset", "./data/")
    assert runs_left() == [1, 2] and "read it from elsewhere: 2." in run.stderr
    assert cli("store", "delete", "--yes", "--dataset", "./data").exit_code == 2 and runs_left() == [1, 2]
    privplat.delete(dataset=tmp_path / "b/data")
    assert runs_left() == [2]


@pytest.mark.parametrize("old", [True, False])
def test_an_old_runs_relative_path_is_refused_where_it_could_mean_another_dataset(start, tmp_path, old):
    start("a", old=True), start("b", old=old)
    for typed in ("./data", "data", tmp_path / "b/data", "folder:data"):
        run = cli("store", "delete", "--yes", "--dataset", typed)
        assert run.exit_code == 2 and "did not record the folder" in run.stderr and "(--run 1)" in run.stderr
    assert runs_left() == [1, 2]


def test_an_old_runs_relative_path_is_deleted_from_where_its_files_are(start, tmp_path, monkeypatch):
    start("b", old=True), start("b", "data/", old=True)
    monkeypatch.chdir(tmp_path / "a")
    for typed in ("./data", "../copy/data"):
        with pytest.raises(privplat.InputError, match="without the folder that it was typed in"):
            privplat.delete(dataset=typed)
    monkeypatch.chdir(tmp_path / "b")
    privplat.delete(dataset=tmp_path / "b/data")
    assert runs_left() == []


def test_an_old_run_joins_the_one_dataset_that_has_its_content(start):
    start("a", old=True), start("b", Path("../b/data").resolve(), old=True), start("a")
    privplat.delete(dataset="data")
    assert runs_left() == [2]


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
