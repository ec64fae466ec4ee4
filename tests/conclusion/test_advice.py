"""Stores whose right advice is known: each vector's coordinates hold one label each."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, evaluate, make_folder, stored, write_plugin
from hypothesis import given
from hypothesis import strategies as st

import privplat
from privplat import api
from privplat.conclusion.commands import Command
from privplat.dashboard.frontier import Axis, Frontier
from privplat.scoring import fairness
from privplat.scoring.suite import STANDARD
from privplat.storage.reader import Reader
from privplat.storage.results import SettingResults

VECTORS = "embeddings:vectors.npz"
LINEAR, NEAREST = "attribute:linear", "attribute:nearest"
SMUDGE = """
class Smudge(Defense):
    "Noise of these deviations on the coordinates that hold sex, age and grade. `square` hides sex from a line."

    name, accepts = "smudge", ("vectors",)
    sex: float = 0
    age: float = 0
    grade: float = 0
    square: bool = False

    def release(self, vectors):
        vectors = vectors + self.context.noise(vectors) * vectors.new_tensor([self.sex, self.age, self.grade])
        if self.square:
            vectors[:, 0] = (vectors[:, 0] + 1) * self.context.noise(vectors)[:, 0].sign()
        return vectors


@hookimpl
def privplat_defenses():
    return [Smudge]
"""


@pytest.fixture
def audit():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=(600, 3))
    vectors = (2 * labels - 1 + 0.2 * rng.normal(size=labels.shape)).astype(np.float32)
    study = stored(vectors, **dict(zip(("sex", "age", "grade"), labels.T, strict=True)))
    study |= {"hide": ["sex", "age"], "keep": "grade", "attack": LINEAR, "metric": "balanced-accuracy", "size": None}
    study |= {"folds": 1, "plugins_dir": write_plugin("plugins", "smudge", SMUDGE)}

    def audit(*smudges, undefended=True, may_fail=False, **options):
        defenses = [VECTORS] * undefended + [f"{VECTORS}+smudge:{one}" for one in smudges]
        found = evaluate(**study | options | {"defense": defenses})
        assert may_fail or not found.failures
        return found

    return audit


def advised(store=None):
    advice = privplat.conclusions(store)[0]["advice"]
    return advice["headline"], advice["defense"] and advice["defense"].partition("smudge:")[2].replace(".0", "")


def rings():
    (results,) = SettingResults.every(Reader(None))
    axes = (Axis(results, results.objectives[key]) for key in ("hide:sex", "keep:grade"))
    return {point.name for point in Frontier(results, *axes).points if point.pareto}


@pytest.mark.parametrize(
    ("smudges", "expected"),
    [
        (["age=2,sex=2", "age=1,sex=1", "sex=50", "age=50,grade=50,sex=50"], ("Best trade-off", "age=2,sex=2")),
        (["age=0.5,sex=0.5"], ("Nothing here is shown to protect", None)),
        (["sex=50", "age=50"], ("Nothing here is shown to protect", None)),
        (["age=50,grade=50,sex=50"], ("No defense to recommend", None)),
        (["age=1.5,grade=1.5,sex=1.5"], ("No defense to recommend", None)),
    ],
    ids=["the best", "about as much as no defense", "another target leaks in full", "useless", "no gain"],
)
def test_only_what_leaks_less_of_every_hidden_target_and_stays_useful_is_recommended(audit, smudges, expected):
    audit(*smudges)
    assert advised() == expected


def test_a_defense_in_which_the_whole_suite_finds_no_leak_is_the_best_choice(audit):
    audit("sex=50", "sex=1", attack=[], hide="sex", max_leak=0.4)
    assert advised() == ("Best choice", "sex=50")


def test_a_lenient_run_clears_no_defense_over_one_that_leaks_less_and_names_its_tolerance(audit):
    (lenient,) = api.conclusions_of(audit("sex=1.5", attack=[], hide="sex", max_leak=0.8))
    assert "above 0.8" in lenient["headline"] and "reads sex correctly in 7" in lenient["statements"][0]["text"]
    audit("sex=4", attack=[], hide="sex", undefended=False)
    assert advised() == ("Best trade-off", "sex=4")


def test_a_new_version_must_meet_the_attacker_that_broke_the_old(audit):
    audit("square=true", hide="sex", attack=NEAREST, undefended=False)
    write_plugin("plugins", "smudge", SMUDGE.replace("return vectors", "return 2 * vectors"))
    audit("square=true", hide="sex")
    (conclusion,) = privplat.conclusions()
    assert conclusion["advice"]["defense"] is None and f"did not meet {NEAREST}" in conclusion["advice"]["why"]


def test_a_seed_that_fails_is_told_and_bars_a_recommendation(audit):
    fit = "def fit(self, data): Path('fitted').touch(exist_ok=False)\n    def release"
    write_plugin("plugins", "smudge", "from pathlib import Path" + SMUDGE.replace("def release", fit))
    found = audit("sex=2", hide="sex", seed=[0, 1], may_fail=True)
    assert sorted(one["score"] is None for one in found.summary[-2]["seeds"]) == [False, True]
    assert "did not finish" in api.conclusions_of(found)[0]["advice"]["why"]


def test_without_the_undefended_data_nothing_is_recommended_and_the_next_command_measures_it(audit, monkeypatch):
    audit("age=2,sex=2", "age=1,sex=1", undefended=False, store="my store")
    assert advised("my store") == ("No defense to recommend", None)
    home = Path.cwd()
    monkeypatch.chdir(make_folder("elsewhere", 1))
    _, folder, _, _, *words = shlex.split(privplat.conclusions("../my store")[0]["next"][0]["command"])
    monkeypatch.chdir(folder)
    assert cli(*words).exit_code == 0 and advised(home / "my store") == ("Best trade-off", "age=2,sex=2")


def test_a_defense_gains_nothing_by_missing_the_attacker_that_breaks_it_until_it_has_met_it(audit):
    options, dodger = {"hide": "sex"}, f"{VECTORS}+smudge:square=True"
    audit("sex=1.5", attack=[LINEAR, NEAREST], **options)
    audit("square=true", undefended=False, **options)
    assert advised() == ("Best trade-off", "sex=1.5") and dodger not in rings()
    (conclusion,) = privplat.conclusions()
    assert [one["defense"] for one in conclusion["standings"] if one["remark"] == "met fewer attackers"] == [dodger]
    (gap, _) = api.differences(VECTORS, dodger)
    assert (
        gap["handicapped"] == ["second"] and "undecided, since the second met" in cli("compare", VECTORS, dodger).stdout
    )

    assert cli(*shlex.split(conclusion["next"][0]["command"])[1:]).exit_code == 0
    (conclusion,) = privplat.conclusions()
    assert advised() == ("Best trade-off", "sex=1.5") and "fewer" not in str(conclusion["standings"])
    assert conclusion["standings"][1]["scores"]["sex (hidden)"] > 0.9


@pytest.mark.parametrize("dropped", [LINEAR, NEAREST])
def test_dropping_an_attacker_never_promotes_a_defense(audit, dropped):
    smudges, both = ["sex=1.5", "grade=0.8,sex=1", "square=true"], {"hide": "sex", "attack": [LINEAR, NEAREST]}

    def favoured():
        found = {privplat.conclusions()[0]["advice"]["defense"]}, rings()
        Path(".privplat/results.sqlite").unlink()
        return found

    audit(*smudges, **both)
    before = favoured()
    for smudge in smudges:
        audit(*(one for one in smudges if one != smudge), **both)
        kept = [one for one in both["attack"] if one != dropped]
        name = audit(smudge, undefended=False, hide="sex", attack=kept).summary[0]["defense"]
        assert all(name in was or name not in now for was, now in zip(before, favoured(), strict=True))


def attacked(scores, unfit=(), missing=(), suite=STANDARD):
    spec = {"variant": None, "positional": None, "settings": {}}
    attackers = [{"attack": a, "score": s, "error": None, "spec": spec | {"name": a}} for a, s in scores.items()]
    own = {"attackers": attackers, "unfit": dict(unfit), "missing": list(missing), "suite": suite}
    return own | {"partial": False, "findings": []}


@given(st.lists(st.dictionaries(st.sampled_from("abcd"), st.floats(0, 1)), min_size=2, max_size=4))
def test_exactly_those_that_met_every_attacker_have_no_handicap(scores):
    every = set().union(*scores)
    assert [why is None for why in fairness.handicaps([*map(attacked, scores)])] == [set(s) == every for s in scores]


def test_an_attack_that_cannot_run_is_a_handicap_only_if_anothers_score_rests_on_it():
    unfit, lacking = attacked({"a": 0.1}, {"b": None}), attacked({"a": 0.1}, {"b": "it needs the encoder"})
    assert fairness.handicaps([unfit, lacking, attacked({"a": 0.5, "b": 0.5})]) == [None] * 3
    assert [bool(why) for why in fairness.handicaps([unfit, lacking, attacked({"a": 0.2, "b": 0.5})])] == [0, 1, 0]
    assert fairness.handicaps([attacked({"a": 0}, suite=None), attacked({"a": 0})])[0] == "an older suite measured it"


def test_a_run_concludes_from_earlier_attacks_too_and_at_its_own_tolerance(audit):
    audit("square=true", hide="sex", attack=NEAREST, undefended=False)
    (later,) = api.conclusions_of(audit("square=true", hide="sex", undefended=False))
    assert later["verdict"] == "leak" and "Score 0.9" in later["statements"][0]["text"].replace("1.0", "0.9")
    audit("sex=3", hide="sex", undefended=False)
    (lenient,) = api.conclusions_of(audit("sex=3", hide="sex", undefended=False, max_leak=0.9))
    assert (lenient["verdict"], lenient["standings"]) == ("inconclusive", [])


def test_a_headline_on_a_remedy_says_that_the_vectors_behind_it_leak(audit):
    (remedied,) = api.conclusions_of(audit("sex=99", hide="sex"))
    assert remedied["verdict"] != "leak" and remedied["headline"].endswith(f" Undefended, {VECTORS} gives away sex.")
    (leaking,) = api.conclusions_of(audit("sex=1", hide="sex"))
    assert leaking["headline"] == f"Leak: {VECTORS}+smudge:sex=1.0 gives away sex."


def test_the_terminal_the_json_and_the_report_say_the_same_with_each_finding_once(audit):
    audit("age=2,sex=2")
    np.savez("vectors.npz", **np.load("vectors.npz"), twice=np.load("vectors.npz")["embeddings"][:, 0] * 2)
    command = shlex.split(Reader(None).evaluations(privplat.conclusions()[0]["setting"])[-1]["commands"][0])[1:]
    command += ["--defense", VECTORS, "--store", "s"]
    (conclusion,) = json.loads(cli(*command, "--json").stdout)["conclusions"]
    brief, verbose, page = cli(*command), cli(*command, "--verbose"), privplat.report("r.html", "s")[0].read_text()
    assert brief.stdout.startswith(conclusion["headline"]) and "part-tells" in str(conclusion["findings"])
    for said in (conclusion["advice"]["why"], *(one["text"] for one in conclusion["statements"])):
        assert said in brief.stdout and said in page.replace("&#39;", "'")
    for run in (brief, verbose):
        assert {(run.stdout + run.stderr).count(one["message"]) for one in conclusion["findings"]} == {1}


def test_everyday_terms_are_the_measured_rates():
    attacks = ["matcher:learned", LINEAR]
    found = evaluate(defense="thumb", hide=["identity", "eye"], attack=attacks, folds=1)
    identity, eye = (one["text"] for one in api.conclusions_of(found)[0]["statements"])

    def best(metric):
        return max(one["value"] for one in found.results if one["metric"] == metric)

    assert f"picks the right person out of 10 in {best('rank-1'):.0%} of tries; guessing gets 10%" in identity
    assert f"reads eye correctly in {best('balanced-accuracy'):.0%} of tries; guessing gets 50%" in eye


def test_after_a_leak_the_next_command_is_a_search_that_tune_accepts(audit, monkeypatch):
    for target in ("sex", "age"):
        audit(store="s", hide=target)
    (conclusion,) = privplat.conclusions("s")
    asked = {}
    monkeypatch.setattr("privplat.tuning.job._searched", lambda runner, *rest: asked.update(runner.study.chosen()))
    assert cli(*shlex.split(conclusion["next"][0]["command"])[1:]).exit_code == 3
    assert (asked["hide"], asked["keep"], asked["store"]) == (["sex", "age"], ["grade"], "s") and 0.05 < asked[
        "max_leak"
    ] <= 0.6


@given(st.lists(st.text(min_size=1).filter(str.isprintable), max_size=3), st.sampled_from(["a b", "$HOME", "it's"]))
def test_a_shown_command_keeps_every_word(values, store):
    words = ["privplat", "run", "--skip-missing", *(word for value in values for word in ("--hide", value))]
    assert shlex.split(str(Command.parse(shlex.join(words), Path(store)))) == [*words, "--store", store]
