"""The search for a remedy, on vectors whose leaks are planted."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import cli, row, stored
from sklearn.linear_model import LogisticRegression

import privplat
from privplat import InputError, Rows, Target
from privplat.conclusion.conclusion import conclude
from privplat.core.config.registry import Registry
from privplat.core.data import splits
from privplat.dashboard.frontier import Axis, Frontier
from privplat.storage.reader import Reader
from privplat.storage.results import Objective, SettingResults
from privplat.tuning import candidates, search

QUICK = {"hide": "sex", "keep": "grade", "max_leak": 0.25, "progress": False}


@pytest.fixture(autouse=True)
def short(monkeypatch):
    monkeypatch.setattr(search, "ROUNDS", 1)
    monkeypatch.setattr(search, "IN_A_ROUND", 2)


def people(count, seed=0, tied=0.0, spread=1):
    """The first coordinate tells `sex`, and the second `grade`. A share `tied` of the people have them equal."""
    rng = np.random.default_rng(seed)
    (sex, grade), vectors = rng.integers(2, size=(2, count)), rng.normal(size=(count, 4))
    grade = np.where(rng.random(count) < tied, sex, grade)
    vectors[:, :2] += 4 * np.column_stack([sex, grade])
    vectors[:, 2] *= np.where(sex, spread, 1)
    return vectors.astype("f"), {"sex": sex, "grade": grade}


def study(*candidates, **planted):
    vectors, labels = people(**planted)
    options = stored(vectors, **labels)
    return QUICK | options | {"defense": [options["defense"], *candidates]}


def test_the_remedy_holds_on_new_people_and_a_second_search_comes_from_the_store():
    options = study("erase", "noise", count=2400)
    found = privplat.tune("r.safetensors", **options)
    assert found.defense.endswith("+erase") and found.exit_status == 0 and found.victims_used == 1
    hidden = row(found.summary, role="hide")
    assert (hidden["verdict"], hidden["split"], hidden["missing"]) == ("none-found", "final", [])
    assert len({one["defense"] for one in found.trials if "noise" in one["defense"]}) >= 3

    vectors, labels = people(4000, seed=1)
    shared = privplat.load("r.safetensors")(vectors)
    read = {name: LogisticRegression().fit(shared, one).score(shared, one) for name, one in labels.items()}
    assert read["sex"] < 0.6 and read["grade"] > 0.95

    reader = Reader(None)
    settings = {one["split"]: SettingResults(reader, one) for one in reader.settings()}
    assert settings["final"].defenses == [found.defense]
    tried = settings["development"]
    objectives = Objective("hide", "sex"), Objective("keep", "grade")
    frontier = Frontier(tried, *(Axis(tried, one) for one in objectives))
    assert len(frontier.points) == len(found.trials) and frontier.axes[0].budget == 0.25
    assert [one.name for one in frontier.points if one.chosen] == [found.defense]
    assert conclude(tried).advice.defense == found.defense

    assert not tried.tuning(Objective("hide", "grade"))

    again = privplat.tune("again.safetensors", **options)
    assert (again.steps["computed"], again.victims_used, again.trials) == (0, 2, found.trials)
    assert Path("again.safetensors").read_bytes() == Path("r.safetensors").read_bytes()


def test_a_candidate_that_passes_the_cheap_attackers_alone_is_not_chosen(monkeypatch, capsys):
    monkeypatch.setattr("privplat.tuning.trials.screens", lambda attack: attack.full_name() == "attribute:linear")
    options = study("erase", "bottleneck:vectors,epsilon=3", count=2400, spread=6)
    found = privplat.tune("r.safetensors", **options | {"progress": True})
    assert found.saved and found.defense.endswith("+bottleneck:vectors")
    (first, quick), (second, more) = re.findall(r"tried erase: sex ([\d.]+).*\((\w+)", capsys.readouterr().err)
    assert (quick, more) == ("quick", "more") and float(first) < 0.25 < float(second)


def test_the_reserved_people_do_not_steer_the_search_and_can_overturn_it():
    options = study("erase", count=2400)
    honest = privplat.tune("a.safetensors", **options)
    vectors, labels = people(2400)
    theirs = splits.reserved([str(number) for number in range(2400)])
    vectors[theirs, 0] += 9 * labels["sex"][theirs]  # Erasure leaves what it never saw.
    vectors[theirs, 2] += 9 * labels["sex"][theirs]
    vectors[theirs, 3] += 9 * labels["sex"][theirs]
    stored(vectors, **labels)
    found = privplat.tune("b.safetensors", **options)
    assert honest.saved and found.trials == honest.trials and found.victims_used == 2
    assert found.exit_status == 3 and found.causes and not Path("b.safetensors").exists()


def test_it_runs_on_workers():
    found = privplat.tune("r.safetensors", **study("erase", count=60), workers=2)
    plain, erased = (one["scores"]["sex"] for one in found.trials)
    assert plain > 0.7 and erased < plain and not found.failures


def test_images_alone_are_searched_with_the_image_defenses():
    cohort = SimpleNamespace(hide=[Target("sex", "label", ("f", "m"))], keep=[Target("smile", "label", ("n", "y"))])
    offered = {one.label for one in candidates.usual(Registry(), Rows(np.zeros((2, 3, 8, 8), np.uint8)), cohort)}
    assert {"blur", "pixelate", "k-same", "redraw"} <= offered and not any("erase" in name for name in offered)

    options = {"dataset": "phantom:subjects=24,photos=2", "size": 16, "hide": "pixels", "keep": "eye", "max_leak": 0.3}
    found = privplat.tune("r.safetensors", defense="pixelate", **options, progress=False)
    assert len(found.trials) > 3 and not found.saved and found.causes[0]["code"] == "few-subjects"


@pytest.mark.parametrize(
    ("planted", "cause"), [({"count": 2400, "tied": 0.7}, "kept-labels"), ({"count": 90}, "few-subjects")]
)
def test_where_the_budget_cannot_be_shown_it_saves_nothing_and_says_why(planted, cause):
    options = study(**planted)
    arguments = ["--dataset", options["dataset"], "--defense", options["defense"][0] + "+pca:dims=3"]
    done = cli(
        "tune", *arguments, "--hide", "sex", "--keep", "grade", "--max-leak", 0.25, "--out", "r.safetensors", "--json"
    )
    found = json.loads(done.stdout)
    assert done.exit_code == 3 and not Path("r.safetensors").exists() and found["victims_used"] == 0
    assert found["causes"][0]["code"] == cause and found["summary"]


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"keep": None}, "give --keep"),
        ({"max_leak": None}, "needs a budget"),
        ({"attack": "attribute:linear"}, "leave out attack"),
        ({"defense": ["embeddings:file=vectors.npz", "blur"]}, "blur takes images"),
        ({"defense": [torch.relu]}, "cannot be saved"),
    ],
)
def test_a_search_that_makes_no_sense_is_refused(changed, message):
    with pytest.raises(InputError, match=message):
        privplat.tune("r.safetensors", **study(count=90) | changed)
