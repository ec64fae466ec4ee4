"""Scores against the photos of each person and the attacker's data, and the kept labels with the same photos."""

import numpy as np
import pytest
import torch
from conftest import cli, evaluate, row, stored
from scipy import stats

import privplat
from privplat import Attack
from privplat.core.config.registry import Registry
from privplat.plugins.attacks.attribute import Logistic
from privplat.plugins.attacks.pooled import PooledLabel
from privplat.scoring import suite


@pytest.fixture(autouse=True)
def small_family(monkeypatch):
    """Curves are not drawn for an attack that is named, so the family stands for two quick members."""

    entries, wanted = Registry.entries, (Logistic.full_name(), PooledLabel.full_name())
    monkeypatch.setattr(
        Registry,
        "entries",
        lambda self, kind: [one for one in entries(self, kind) if kind != "attack" or one.full_name in wanted],
    )
    monkeypatch.setattr(PooledLabel, "sources", {"linear": [{}]})


def shifted(people, photos, width, distance):
    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=people).repeat(photos)
    study = stored(rng.normal(size=(len(secret), width)) + secret[:, None] * distance / width**0.5, photos, s=secret)
    return study | {"hide": "s", "metric": "accuracy", "folds": 1}


def codes(summary):
    return {one["code"]: one["blocks"] for one in summary["findings"] if one["code"].startswith("rises")}


def test_the_score_follows_the_normal_law_as_photos_are_pooled_and_the_rise_is_a_finding():
    (summary,) = evaluate(**shifted(1800, 10, 1, 0.5)).summary
    curve = {point["count"]: point["score"] for point in summary["growth"]["photos"]}
    assert curve == pytest.approx({n: 2 * stats.norm.cdf(0.25 * n**0.5) - 1 for n in (1, 2, 5, 10)}, abs=0.06)
    assert codes(summary) == {"rises-with-photos": True} and curve[10] == summary["score"]
    assert privplat.summary().growth[0] == summary["growth"]
    assert "By photos of each person: 0." in cli("results").stdout


def test_a_rise_with_data_bars_none_found_only_if_one_more_could_pass_the_tolerance():
    study = shifted(4800, 1, 500, 1.3)
    (summary,) = evaluate(**study, max_leak=0.99).summary
    counts, found = zip(*((point["count"], point["score"]) for point in summary["growth"]["subjects"]), strict=True)
    assert counts == (400, 800, 1600) and sorted(found) == list(found) and "photos" not in summary["growth"]
    assert codes(summary) == {"rises-with-data": False}
    (near,) = evaluate(**study, max_leak=summary["high"] + 0.01).summary
    assert codes(near) == {"rises-with-data": True} and near["verdict"] == "inconclusive"
    evaluate(**study, attack="attribute:linear,subjects=20", max_leak=0.99)
    assert codes(privplat.summary().iloc[0]) == {"rises-with-data": True}


@pytest.mark.parametrize("distance", [0, 12])
def test_a_flat_curve_is_no_finding(distance):
    (summary,) = evaluate(**shifted(600, 3, 4, distance)).summary
    assert summary["growth"].keys() == {"photos", "subjects"} and not codes(summary)


def test_an_attacker_that_cannot_learn_from_less_fails_no_run(monkeypatch):
    guess = Logistic.guess
    monkeypatch.setattr(
        Logistic, "guess", lambda self, task: guess(self, task) if len(task.learn.subjects) > 30 else 1 / 0
    )
    report = evaluate(**shifted(300, 1, 4, 3))
    assert not report.failures and [one["count"] for one in report.summary[0]["growth"]["subjects"]] == [50, 100]


def test_the_kept_labels_alone_have_all_of_a_persons_photos():
    class Blind(Attack):
        name = "blind"
        targets = ("label",)
        specialist = True

        def guess(self, task):
            return torch.zeros(len(task.victims), 2)

    rng = np.random.default_rng(0)
    sex = rng.integers(2, size=1500).repeat(5)
    smile = rng.random(len(sex)) < 0.4 + 0.2 * sex
    study = stored(rng.normal(size=(len(sex), 1)), 5, sex=sex, smile=smile)
    report = evaluate(**study, attack=Blind(), hide="sex", keep="smile", metric="accuracy")
    majority = 2 * stats.binom.sf(2, 5, 0.6) - 1  # One photo gives 0.2.
    assert row(report.summary, target="sex")["kept_alone"]["score"] == pytest.approx(majority, abs=0.05)


def test_results_of_an_older_suite_stay_readable_and_say_so(monkeypatch):
    (summary,) = evaluate(**shifted(90, 1, 2, 9)).summary
    assert not any("older suite" in flag for flag in summary["flags"])
    monkeypatch.setitem(suite.STANDARD, "version", suite.STANDARD["version"] + 1)
    later = privplat.summary().iloc[0]
    assert (later.score, later.verdict) == (summary["score"], "leak") and "older suite" in later["flags"][-1]
