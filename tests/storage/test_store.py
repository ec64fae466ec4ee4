import json
import shutil
import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from conftest import PLANTED, SAVED, evaluate, make_folder, row

import privplat
from privplat import InputError, text
from privplat.core.data.images import read_image
from privplat.scoring.suite import STANDARD
from privplat.storage.schema import Base
from privplat.storage.store import Store, sqlite_uri


def _rows(database):
    rows = database.execute("select * from evaluations order by rowid")
    return [dict(zip([column[0] for column in rows.description], row, strict=True)) for row in rows]


def test_the_migrations_build_the_schema():
    with Store("s", create=True) as store, store.session() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []


@pytest.mark.parametrize("saved", sorted(SAVED.glob("store-*.sqlite")), ids=lambda path: path.stem)
def test_a_store_of_every_released_format_opens_whole(saved):
    Path("s").mkdir()
    with closing(sqlite3.connect(shutil.copy(saved, "s/results.sqlite"))) as database:
        values = database.execute("select value from results where value is not null").fetchall()
        verdicts = database.execute("select defense, target, score, verdict from evaluations").fetchall()
        remarks = [json.loads(row[name]) for row in _rows(database) for name in ("flags", "findings") if name in row]
    results, summary = privplat.results("s"), privplat.summary("s").replace({np.nan: None})
    assert sorted(results["value"].dropna()) == sorted(value for (value,) in values)
    assert set(summary[["defense", "target", "score", "verdict"]].itertuples(index=False)) == set(verdicts)
    everything = privplat.summary("s", superseded=True)
    stored = [[one if isinstance(one, str) else one["message"] for one in found] for found in remarks]
    older = [(suite or {}).get("version", 0) < STANDARD["version"] for suite in everything["suite"]]
    for found, messages, is_older in zip(everything["findings"], stored, older, strict=True):
        assert [one["message"] for one in found[: len(messages)]] == messages
        assert [one["code"] for one in found[len(messages) :]] == ["older-suite"] * is_older
    assert list(everything["defense"]) == list(map(text.chain_label, everything["chain"]))
    assert list(results["attack"]) == list(map(text.label_of, results["spec"]))
    mse = results.query("defense == 'pca:dims=4' and metric == 'mse'").iloc[0]
    assert privplat.per_image(mse, "s")["value"].mean() == pytest.approx(mse["value"])
    assert len(privplat.compare("none", "pca:dims=4", "s")) == 3


def test_a_store_from_a_newer_version_is_refused_untouched():
    Store("s", create=True)
    with closing(sqlite3.connect("s/results.sqlite")) as database, database:
        database.execute("update alembic_version set version_num = '9999'")
    before = Path("s/results.sqlite").read_bytes()
    with pytest.raises(InputError, match="newer privplat"):
        privplat.results("s")
    assert Path("s/results.sqlite").read_bytes() == before


def test_a_file_that_is_no_database_is_named():
    Path("s").mkdir()
    Path("s/results.sqlite").write_text("<html>" * 100)
    with pytest.raises(InputError, match=r"results\.sqlite cannot be used"):
        privplat.results("s")


@pytest.mark.parametrize("name", ["plain", "odd ?#% name"])
def test_only_the_owner_can_read_a_store(name):
    evaluate(defense="thumb", attack="inversion:linear", store=name)
    assert [Path(name, part).stat().st_mode & 0o077 for part in ("", "cache", "results.sqlite")] == [0, 0, 0]
    assert len(privplat.results(name)) == 3


def test_sqlite_takes_the_address_of_a_windows_network_path():
    """Here such a name is that of an ordinary file, so SQLite must open exactly that."""
    network = PureWindowsPath(r"\\server\share\results.sqlite")
    with pytest.raises(sqlite3.OperationalError, match="authority"):
        sqlite3.connect(network.as_uri(), uri=True)
    Path(str(network)).touch()
    with closing(sqlite3.connect(sqlite_uri(network), uri=True)) as database:
        database.execute("create table mine (x)")
    assert Path(str(network)).stat().st_size


def test_the_environment_names_the_store(monkeypatch):
    monkeypatch.setenv("PRIVPLAT_STORE", "elsewhere")
    evaluate(defense="thumb", attack="inversion:linear")
    assert Path("elsewhere/results.sqlite").exists() and not Path(".privplat").exists()


def test_reading_an_absent_store_makes_nothing():
    assert privplat.results().empty and "floor" in privplat.results()
    assert not Path(".privplat").exists()


def test_a_result_records_how_it_was_made():
    options = {"dataset": "phantom:subjects=9", "hide": "pixels", "size": 16, "device": "cpu", "seed": 7}
    frame = privplat.run(
        defense="colorspace:lab,epochs=1", attack="inversion:decoder,epochs=2", metric="mse", **options
    )
    (result,) = privplat.results().to_dict("records")
    assert [result] == frame.to_dict("records")
    assert result["parameters"] == {
        "defense": [{"spaces": "lab", "code": 64, "epochs": 1, "batch": 64}],
        "attack": {"subjects": None, "view": None, "restored_by": None, "epochs": 2, "batch": 64, "size": 64},
        "metric": {},
    }
    assert (result["seed"], result["device"], result["demo"], len(result["fingerprint"])) == (7, "cpu", True, 64)
    assert torch.__version__.startswith(result["versions"]["torch"].partition("+")[0])
    assert {"privplat", "python", "numpy", "kornia"} <= result["versions"].keys()
    assert result["seconds"] > 0 and datetime.fromisoformat(result["created"]).tzinfo
    assert frame.attrs["summary"][0]["target"] == "pixels"


def test_per_image_values_belong_to_their_files_and_outlive_the_cache():
    class Black(privplat.Attack):
        name = "black"
        targets = ("pixels",)

        def guess(self, task):
            return torch.zeros(len(task.victims), 3, 16, 16)

    report = evaluate(dataset=make_folder("data"), defense="thumb", attack=Black)
    shutil.rmtree(".privplat/cache")
    mse = row(report.results, metric="mse")
    values = privplat.per_image(mse)
    assert values["value"].tolist() == pytest.approx(
        [np.mean((read_image(Path("data", f)) / 255) ** 2) for f in values.file], rel=1e-5
    )
    assert (len(values), values.groupby("subject").fold.nunique().max()) == (24, 1)
    assert values["value"].mean() == pytest.approx(mse["value"])
    assert values.groupby("fold")["value"].mean().tolist() == pytest.approx(mse["fold_values"])


def test_a_later_weaker_run_cannot_hide_a_leak():
    strong = evaluate(defense="thumb", attack="inversion:linear").summary[0]
    weak = evaluate(defense="thumb", attack="inversion:decoder,epochs=1", metric="mse").summary[0]
    assert (strong["verdict"], weak["score"] < 0.1) == ("leak", True)
    assert any("inversion:linear scored higher" in flag for flag in weak["flags"])
    (stored,) = privplat.summary().to_dict("records")
    assert (stored["attack"], stored["score"], stored["verdict"]) == ("inversion:linear", strong["score"], "leak")
    assert len(privplat.results()) == 4


def test_attacks_on_one_release_add_up_whatever_made_it_and_the_strictest_tolerance_stands():
    evaluate(defense="none", attack="inversion:linear", precision="fp32")
    evaluate(defense="none", attack="inversion:nearest", precision="bf16", max_leak=1)
    (stored,) = privplat.summary().to_dict("records")
    assert (stored["attack"], stored["verdict"], len(stored["attackers"])) == ("inversion:linear", "leak", 2)


def test_weakening_an_attack_does_not_erase_what_it_found():
    def attack(share):
        class Mine(privplat.Attack):
            name = "mine"
            targets = ("pixels",)

            def guess(self, task):
                return task.learn.images[:].mean(0).lerp(task.victims[:], share)

        return Mine

    history = []
    for share in (0.5, 0.0, 0.2, 1.0):
        evaluate(defense="none", attack=attack(share), metric="mse")
        history.append({one["attack"]: round(one["score"], 2) for one in privplat.summary()["attackers"][0]})
    earlier = {"mine (earlier version)": 0.75}
    assert history == [{"mine": 0.75}, {"mine": 0} | earlier, {"mine": 0.36} | earlier, {"mine": 1}]


def test_metrics_of_several_runs_add_up():
    for metric in ("mse", "ssim", "mse"):
        evaluate(defense="thumb", attack="inversion:linear", metric=metric, plugins_dir=PLANTED)
    assert sorted(privplat.results().metric) == ["mse", "ssim"]


def test_other_settings_are_kept_apart():
    for seed in (0, 1):
        evaluate(defense="thumb", attack="inversion:linear", seed=seed)
    assert privplat.summary()["seed"].tolist() == [0, 1]


def test_a_failed_attack_is_replaced_once_it_works_and_stands_if_it_fails_again():
    works = []

    class Flaky(privplat.Attack):
        name = "flaky"
        targets = ("pixels",)

        def guess(self, task):
            assert works[-1]
            return task.victims[:]

    history = []
    for outcome in (False, True, False):
        works.append(outcome)
        evaluate(defense="none", attack=Flaky)
        history += privplat.summary()["verdict"].tolist()
    assert history == ["inconclusive", "leak", "leak"]
