"""Several seeds, groups of victims, and the most exposed people."""

import json
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import cli, evaluate, row, stored
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import privplat
from privplat import InputError
from privplat.dashboard import tables
from privplat.dashboard.charts import frontier as chart
from privplat.dashboard.frontier import Axis, Frontier
from privplat.storage import seeds
from privplat.storage.reader import Reader
from privplat.storage.results import SettingResults
from privplat.targets import KINDS
from privplat.targets.pairs import gallery_lineup

LINEAR = {"hide": "secret", "attack": "attribute:linear"}


def population(count, shift=0.0, exposed=0, seed=0):
    """The vectors of site b, which has the last `exposed` people, tell the secret."""
    rng = np.random.default_rng(seed)
    secret, task, site = rng.integers(2, size=count), rng.integers(2, size=count), np.arange(count) >= count - exposed
    vectors = rng.normal(size=(count, 3)) + np.column_stack([(shift + 12 * site) * (secret - 0.5), 3 * task, 0 * task])
    return stored(vectors, secret=secret, task=task, site=np.where(site, "b", "a"), ward=rng.integers(8, size=count))


def test_seeds_give_the_mean_the_spread_and_the_worst_verdict():
    study = population(150, shift=0.7) | LINEAR | {"keep": "task"}
    alone = [evaluate(**study, seed=seed, store="alone").summary[0] for seed in range(3)]
    lows = sorted(one["low"] for one in alone)
    report = evaluate(**study, seed="0/1/2", max_leak=(lows[1] + lows[2]) / 2, store="s")
    values = [one["score"] for one in alone]
    for found in (report.summary[0], privplat.summary("s").iloc[0]):
        assert [one["score"] for one in found["seeds"]] == values
        assert (found["score"], found["spread"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
        assert sorted(one["verdict"] for one in found["seeds"]) == ["inconclusive", "inconclusive", "leak"]
        assert (found["verdict"], found["low"], found["repeats"]) == ("leak", lows[0], [0, 1, 2])
    assert (len(report.summary), report.exit_status, {one["seed"] for one in report.results}) == (2, 3, {0, 1, 2})
    assert len(privplat.summary("alone")) == 6
    assert f"{np.mean(values):.3f} ± {statistics.stdev(values):.3f}" in cli("results", "--store", "s").stdout


def test_tables_charts_and_comparisons_join_the_seeds():
    study = population(150, shift=1) | LINEAR | {"keep": "task", "store": "s"}
    study["defense"] = [study["defense"], noisy := f"{study['defense']}+noise:sigma=1"]
    evaluate(**study, seed=[0, 1])
    summary = evaluate(**study, seed=[1, 2]).summary  # It cannot drop the first seed.
    whole, *members = (reader := Reader("s")).settings()
    results = SettingResults(reader, whole)
    assert whole["repeats"] == [0, 1, 2] and len(members) == 3 and summary[0]["repeats"] == [1, 2]
    frontier = Frontier(results, *(Axis(results, one, "accuracy") for one in results.objectives.values()))
    accuracy = privplat.results("s").query(
        "metric == 'accuracy' and target == 'secret' and defense.str.contains('noise')"
    )
    point = frontier.points[1].strongest[0]
    assert (point.value, point.spread) == pytest.approx((accuracy["value"].mean(), accuracy["value"].std()))
    assert "dots: each seed" in chart.draw(frontier.plot).svg()
    assert "score spread" in tables.summary(results, results.evaluations).csv()
    gaps = privplat.compare(study["defense"][0], noisy, "s")
    assert gaps["difference"][0] == pytest.approx(results.evaluations[0]["score"] - results.evaluations[2]["score"])
    page = privplat.report("r.html", "s")[0].read_text()
    assert page.count("<h2>") == 1 and "--seed 0/1" in page and len(gaps) == 2


def test_a_seed_that_failed_or_blocks_decides_the_verdict():
    good = evaluate(**population(60) | LINEAR).summary[0] | {"verdict": "none-found"}
    failed = good | {"seed": 1, "score": None, "low": None, "high": None, "verdict": "inconclusive", "reason": "no"}
    joined = seeds.summary([good, failed], [0, 1])
    assert (joined["verdict"], joined["reason"], joined["spread"]) == ("inconclusive", "with seed 1, no", None)
    short = seeds.summary([good], [0, 1])
    assert (short["verdict"], short["flags"][-1]) == ("inconclusive", "it was not run with seed 1")


@pytest.mark.parametrize(("seed", "message"), [("1/1", "twice"), ("0/x", "seed='x'"), (range(10**9), "from 1 to 100")])
def test_bad_seeds_are_refused(seed, message):
    with pytest.raises(InputError, match=message):
        evaluate(defense="none", seed=seed)


def test_a_group_that_is_exposed_under_a_low_average_is_a_finding():
    study = population(1500, exposed=120) | LINEAR | {"keep": "task", "max_leak": 0.2, "store": "s"}
    report = evaluate(**study, by=["site", "ward"])
    hidden, kept = report.summary
    assert hidden["high"] < 0.2 and row(hidden["groups"], group="b")["score"] > 0.9
    assert "site = b is exposed" in row(hidden["findings"], code="group-exposed", blocks=True)["message"]
    guessed = privplat.per_image(row(report.results, target="task", metric="accuracy"), "s")
    guessed = guessed.merge(pd.read_csv("table.csv"), on="file").query("site == 'a'")
    answers = np.where(
        guessed.filter(like="value").iloc[:, -1] == guessed["task"], guessed["task"], 1 - guessed["task"]
    )
    assert row(kept["groups"], group="a")["score"] == pytest.approx(
        balanced_accuracy_score(guessed["task"], answers, adjusted=True)
    )
    assert {int(one["subject"]) >= 1380 for one in hidden["exposed"]["subjects"]} == {True}
    evaluate(**study)  # A later run without the option hides nothing.
    assert any("site = b is exposed" in flag for flag in privplat.summary("s")["flags"][0])
    assert (
        "site = b" in cli("results", "--store", "s").stdout
        and "site = b" in privplat.report("r.html", "s")[0].read_text()
    )


def test_small_groups_raise_no_false_alarm():
    for seed in range(4):
        found = evaluate(**population(60, seed=seed) | LINEAR, by=["ward", "secret"], max_leak=0).summary[0]
        assert not any(one["code"] == "group-exposed" for one in found["findings"])
        assert row(found["groups"], column="secret", group="1")["note"] == "all have one value of secret"
    with pytest.raises(InputError, match=r"unknown column 'sight'\. Did you mean 'site'"):
        evaluate(**population(60) | LINEAR, by="sight")


def test_the_people_whose_vectors_repeat_are_the_most_exposed():
    vectors = np.random.default_rng(0).normal(size=(300, 16))
    vectors[1:60:2] = vectors[:60:2]
    study = stored(vectors, photos=2, half=np.where(np.arange(300) < 60, "first", "rest"))
    run = cli("run", "--dataset", "table.csv", "--defense", study["defense"], "--hide", "identity", "--by", "half",
              "--attack", "matcher:plain", "--json")  # fmt: skip
    (found,) = json.loads(run.stdout)["summary"]
    assert (
        all(int(one["subject"]) < 30 for one in found["exposed"]["subjects"]) and len(found["exposed"]["files"]) == 20
    )
    assert row(found["groups"], group="first")["score"] == 1 and row(found["groups"], group="rest")["high"] < 0.3
    assert found["exposed"]["files"][0]["file"] in cli("results").stdout
    results = SettingResults(reader := Reader(None), reader.settings()[0])
    assert tables.exposed(results, results.evaluations[0])[0].rows[0][0] == found["exposed"]["subjects"][0]["subject"]
    assert found["exposed"]["files"][0]["file"] not in Path(privplat.report("r.html")[0]).read_text()


def test_a_groups_values_agree_with_scikit_learn_and_scipy():
    rng, subjects = np.random.default_rng(0), np.arange(60) // 3
    pairs = gallery_lineup(rng.permutation(60), subjects).pairs(subjects)
    similar = rng.normal(pairs.same).round(1)
    own = KINDS["identity"].standing(similar, pairs)[0]
    for probe in np.unique(pairs.probe):
        assert own[probe] == pytest.approx(
            roc_auc_score(pairs.same[pairs.probe == probe], similar[pairs.probe == probe])
        )

    def score(kind, values):
        whole = KINDS[kind].score
        return whole.of_sums(whole.terms(KINDS[kind].within(values, np.zeros(40))).sum(axis=0)[None])[0]

    truth, member = 70 + rng.normal(size=40), rng.integers(2, size=40)
    guess = truth + member + rng.normal(size=40)
    assert score("quantity", np.column_stack([np.ones((40, 4)), truth, guess])) == pytest.approx(
        stats.spearmanr(truth, guess)[0]
    )
    assert score("membership", np.column_stack([truth, member, guess])) == pytest.approx(
        2 * roc_auc_score(member, guess) - 1
    )
