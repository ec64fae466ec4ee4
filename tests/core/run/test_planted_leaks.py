"""The instrument, pointed at releases whose answer is known."""

import pytest
from conftest import evaluate, row

CLASSIFIERS = [f"attribute:{name}" for name in ("svm", "forest", "xgboost", "linear")]


@pytest.mark.parametrize("defense", ["constant", "constant:vectors=false", "static", "static:vectors=false"])
def test_a_release_that_says_nothing_scores_nothing_and_a_few_victims_rule_nothing_out(defense):
    attacks = ["inversion", "attribute:linear"] if "false" in defense else ["inversion", *CLASSIFIERS]
    report = evaluate(dataset="tones", defense=defense, attack=attacks, hide=["pixels", "tone"], folds=1, max_leak=0.05)
    assert not report.failures
    assert row(report.summary, target="pixels")["score"] < 0.05
    assert [(one["low"] < 0.02, one["verdict"]) for one in report.summary] == [(True, "inconclusive")] * 2
    assert report.exit_status == 3


def test_every_inversion_finds_an_undefended_image():
    (summary,) = evaluate(dataset="tones", defense="none", attack="inversion", folds=1).summary
    scores = {one["attack"]: one["score"] for one in summary["attackers"]}
    assert min(scores.pop(f"inversion:{name}") for name in ("decoder", "linear", "strong")) > 0.999
    assert min(scores.values()) > 0.9
    assert summary["verdict"] == "leak"


def test_linear_undoes_a_change_of_colours_exactly():
    report = evaluate(defense="negative", attack="inversion:linear")
    assert row(report.results, metric="mse")["value"] == 0
    assert row(report.results, metric="ssim")["value"] == pytest.approx(1)


def test_a_leak_in_a_faint_coordinate_is_found():
    report = evaluate(
        dataset="tones", defense="faint", attack=["inversion", *CLASSIFIERS], hide=["pixels", "tone"], folds=1
    )
    scores = {one["attack"]: one["score"] for summary in report.summary for one in summary["attackers"]}
    assert len(scores) == 9
    assert min(scores.values()) > 0.8, scores


def test_a_leak_that_no_linear_attacker_sees_is_found_by_the_others():
    report = evaluate(
        dataset="tones:subjects=300",
        defense="product",
        attack=["inversion", *CLASSIFIERS],
        hide=["pixels", "tone"],
        folds=1,
    )
    scores = {one["attack"]: one["score"] for summary in report.summary for one in summary["attackers"]}
    assert scores["inversion:linear"] < 0.05
    assert min(scores[name] for name in ("inversion:strong", "attribute:svm", "attribute:forest")) > 0.9
    assert [one["verdict"] for one in report.summary] == ["leak", "leak"]


def test_a_rare_label_is_found_although_the_majority_guess_is_accurate():
    report = evaluate(dataset="tones:subjects=300,every=20", defense="thumb", attack=CLASSIFIERS, hide="tone", folds=1)
    assert (report.summary[0]["score"], report.summary[0]["verdict"]) == (1, "leak")
    assert min(one["score"] for one in report.summary[0]["attackers"]) > 0.8
    assert row(report.results, attack="attribute:svm", metric="accuracy")["floor"] > 0.9


def test_a_label_that_no_image_shows_is_not_found_by_memorising():
    (summary,) = evaluate(dataset="tones", defense="thumb:side=16", attack="attribute:linear", hide="coin").summary
    assert (summary["low"], summary["verdict"]) == (0, "inconclusive")


def test_a_class_missing_from_a_fold_is_flagged_and_no_crash():
    report = evaluate(dataset="tones:subjects=30", defense="thumb", attack=CLASSIFIERS, hide="rare")
    assert not report.failures
    assert len(report.summary[0]["attackers"]) == 4
    assert report.summary[0]["score"] == pytest.approx(0.5, abs=0.1)  # Two classes of three can be read.
    assert any("no example of class a" in flag for flag in report.summary[0]["flags"])
    assert any("few subjects have class 'a' (1)" in flag for flag in report.summary[0]["flags"])


def test_images_that_the_defense_failed_on_are_scored_and_counted():
    (summary,) = evaluate(dataset="tones", defense="fails-on-light", attack="attribute:linear", hide="tone").summary
    assert summary["score"] == 1
    assert any("failed on 60 of 120" in flag for flag in summary["flags"])


def test_noise_in_a_chain_traces_a_frontier():
    report = evaluate(dataset="tones", defense="thumb:side=1+add-noise:sigma=0.01/0.5/50", attack="inversion:linear")
    assert [one["defense"] for one in report.summary] == [
        f"thumb:side=1+add-noise:sigma={s}" for s in (0.01, 0.5, 50.0)
    ]
    # Brightness has variance 0.139, and three channels measure it: 0.139 / (0.139 + sigma^2 / 3) of 97% comes back.
    assert [one["score"] for one in report.summary] == pytest.approx([0.97, 0.60, 0], abs=0.1)
