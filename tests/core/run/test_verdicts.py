"""When a leak may be ruled out, and all the ways in which it may not."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from conftest import cli, evaluate, make_folder, row, scores, stored, write_plugin
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats
from sklearn import metrics

import privplat
from privplat import Attack
from privplat.scoring.exposure import Claims, Exposure, exposure
from privplat.scoring.findings import finding
from privplat.scoring.verdicts import Attacker, Evidence, judge
from privplat.targets import KINDS
from privplat.targets.base import Victims


def evidence(count=8000, recall=0.5, seed=0):
    rng = np.random.default_rng(seed)
    labels, subjects = np.arange(count) % 2, np.arange(count)
    values = np.column_stack([labels, rng.random(count) < recall])
    attacker = Attacker("a", "informed", values, Exposure(0, 1.0, 1.0), control=0.5)
    return Evidence(
        KINDS["label"].scorer(Victims(None, subjects, subjects * 0, subjects, labels, count), 0), [attacker], count
    )


def judged(evidence, tolerance=0.05):
    return judge(replace(evidence), tolerance)


@pytest.mark.parametrize(
    ("attacker", "rest", "reason"),
    [
        ({"knows": "naive"}, {}, "no informed attacker"),
        ({"control": 0.04}, {}, "no leak in the control"),
        ({"control": None}, {}, "no leak in the control"),
        ({"exposure": Exposure(40, 4.0, 1e-9)}, {}, "a singles out 40 subjects"),
        ({}, {"missing": ["b"]}, "b left no result"),
        ({}, {"findings": [finding("defense-doubt", "it rained")]}, "it rained"),
        ({}, {"scorer": replace(evidence().scorer, smallest_tolerance=0.06)}, "too few for a tolerance of 0.05"),
        ({}, {"attackers": []}, "no attack on it finished"),
    ],
)
@pytest.mark.quick
def test_each_condition_alone_stands_between_a_low_score_and_none_found(attacker, rest, reason):
    sound = evidence()
    assert judged(sound).verdict == "none-found"
    flawed = judged(replace(sound, **{"attackers": [replace(sound.attackers[0], **attacker)]} | rest))
    assert flawed.verdict == "inconclusive" and reason in flawed.reason


@pytest.mark.quick
def test_a_leak_needs_no_suite_and_no_control():
    leaky = evidence(recall=0.6)
    assert judged(replace(leaky, missing=["b"], findings=[finding("defense-doubt", "c")])).verdict == "leak"


@pytest.mark.parametrize(("recall", "settled"), [(0.5, "none-found"), (0.55, "leak")])
@pytest.mark.quick
def test_the_number_of_subjects_that_is_asked_for_would_settle_it(recall, settled):
    def exactly(count):
        exact = evidence(count)
        exact.attackers[0].values[:, 1] = np.arange(count) // 2 < recall * count / 2
        return judged(exact)

    first = exactly(400)
    assert first.verdict == "inconclusive" and f"about {first.subjects_needed:,} subjects" in first.reason
    more, fewer = (40 * round(share * first.subjects_needed / 40) for share in (1.25, 0.75))
    assert (exactly(more).verdict, exactly(fewer).verdict) == (settled, "inconclusive")


@pytest.mark.parametrize("shares", [[0.5, 0.5], [0.9, 0.1]])
def test_the_smallest_tolerance_is_the_spread_of_a_blind_guesser(shares):
    rng = np.random.default_rng(0)
    labels, classes = rng.choice(len(shares), 1000, p=shares), len(shares)
    guesses = rng.integers(classes, size=(400, 1000))
    blind = [metrics.balanced_accuracy_score(labels, guess, adjusted=True) for guess in guesses]
    assert KINDS["label"].smallest_tolerance(Victims(None, None, None, np.arange(1000), labels, 1000)) == pytest.approx(
        1.96 * np.std(blind), rel=0.1
    )


@given(st.integers(0, 999), st.integers(0, 30))
@pytest.mark.quick
def test_exposure_agrees_with_fishers_exact_test_and_counts_people_not_photos(seed, exposed):
    rng = np.random.default_rng(seed)
    true, false = rng.normal(size=300) + 9 * (np.arange(300) < exposed), rng.normal(size=2500)
    found = exposure([[Claims(true.repeat(3), np.arange(300).repeat(3), false, 300 + np.arange(2500))]])
    assert found.found == (true > np.sort(false)[-3]).sum()
    # At least `found` true claims come before the third false one.
    table = [[found.found, 2], [300 - found.found, 2498]]
    assert found.chance == pytest.approx(stats.fisher_exact(table, "greater").pvalue, abs=1e-9)


@pytest.mark.quick
def test_an_attacker_that_is_always_wrong_rules_nothing_out():
    sound = evidence()
    verdict = judged(replace(sound, attackers=[*sound.attackers, replace(evidence(recall=0).attackers[0], name="b")]))
    assert verdict.verdict == "inconclusive" and "b is so reliably wrong" in verdict.reason


def test_one_bit_about_a_label_of_many_classes_is_not_ruled_out():
    site = np.arange(1500) % 60
    vectors = np.column_stack([site < 30, np.random.default_rng(0).normal(size=1500)])
    (summary,) = evaluate(
        **stored(vectors, site=[f"s{n}" for n in site]), hide="site", attack="attribute:linear"
    ).summary
    assert summary["high"] < 0.05 and summary["detail"]["score"] == pytest.approx(0.5, abs=0.05)
    assert "by the rank of the true class" in summary["reason"]


@pytest.fixture
def noise():
    rng = np.random.default_rng(0)
    return rng.normal(size=(2400, 3)), rng.integers(2, size=2400)


@pytest.mark.quick
def test_the_gate_passes_noise_only_with_the_whole_suite_and_not_once_an_attack_has_broken_it(noise):
    vectors, labels = noise
    pad = np.random.default_rng(7).integers(2, size=10**6)
    vectors[:, 0] = np.random.default_rng(8).random(len(labels), np.float32)
    vectors[:, 1] = labels ^ pad[(vectors[:, 0] * len(pad)).astype(int)]  # A cipher, which only its key undoes.
    study = stored(vectors, sex=labels) | {"hide": "sex", "folds": 1, "max_leak": 0.2, "metric": "accuracy"}
    part = evaluate(attack="attribute:linear", **study)
    assert part.exit_status == 3 and "the whole suite did not run" in part.summary[0]["reason"]

    whole = evaluate(**study)
    (summary,) = whole.summary
    assert (summary["verdict"], whole.exit_status, summary["score"] < 0.11) == ("none-found", 0, True)
    assert {one["knows"] for one in summary["attackers"]} == {"naive", "informed"}
    assert row(summary["attackers"], attack="attribute:svm")["control"]["name"] == "a planted signal"
    assert summary["flags"][0].endswith("did not run: the dataset has no images")
    assert summary["flags"][1:] == ["no kept label shows that the release belongs to its names"]
    assert privplat.summary()["verdict"].tolist() == ["none-found"]

    class Keyed(Attack):
        name, targets = "keyed", ("label",)

        def guess(self, task):
            nonce, cipher, _ = task.victims[:].double().T
            odd = cipher.long() ^ torch.from_numpy(pad)[(nonce * len(pad)).long()]
            return torch.stack([1 - odd, odd], 1)

    assert evaluate(attack=Keyed, **study).summary[0]["verdict"] == "leak"
    again = evaluate(**study)
    assert (again.exit_status, again.steps["computed"]) == (3, 0)
    assert "attacks of earlier runs" in again.summary[0]["reason"]


def test_a_label_that_is_exposed_for_a_few_people_is_not_ruled_out(noise):
    vectors, labels = noise
    vectors[:96, 0] = 20 * labels[:96] - 10
    (summary,) = evaluate(**stored(vectors, sex=labels), hide="sex", attack="attribute:svm", max_leak=0.2).summary
    assert summary["high"] < 0.2 and "a minority is exposed" in summary["reason"]


@pytest.mark.parametrize("exposed", [0, 300])
def test_a_small_leak_that_everyone_shares_is_no_exposed_minority_within_the_budget(exposed):
    rng = np.random.default_rng(0)
    labels, vectors = rng.integers(2, size=30_000), rng.normal(size=(30_000, 2))
    vectors[:, 0] += 0.28 * labels  # The best score is 2 Φ(0.14) - 1, or 0.11.
    vectors[:exposed, 1] = 20 * labels[:exposed] - 10
    study = stored(vectors.astype("f"), sex=labels) | {"hide": "sex", "attack": "attribute:linear", "folds": 1}
    (summary,) = evaluate(**study, max_leak=0.15).summary
    assert summary["low"] > 0.05 and summary["attackers"][0]["exposure"]["chance"] < 0.01
    assert ("a minority is exposed" in summary["reason"]) == bool(exposed)


def test_publishing_a_few_people_or_only_the_fine_detail_is_never_none_found():
    defenses = ["few:share=0", "few", "few:sigma=0.02", "detail"]
    report = evaluate(dataset="tones:subjects=600", defense=defenses, metric="mse", folds=1, max_leak=0.15)
    nobody, unchanged, noisy, detail = report.summary
    assert max(one["high"] for one in report.summary) < 0.15
    assert [one["verdict"] for one in report.summary] == ["none-found", *["inconclusive"] * 3]
    assert nobody["score"] == 0 and "the release is constant" in " ".join(nobody["flags"])
    assert "released unchanged" in unchanged["reason"] and "unchanged" not in noisy["reason"]
    assert "a minority is exposed" in noisy["reason"]
    assert "on fine detail" in detail["reason"] and detail["detail"]["score"] > 0.9


@pytest.mark.quick
def test_attackers_that_cannot_read_undefended_images_rule_nothing_out():
    study = {"dataset": "tones:subjects=300", "attack": "attribute:linear", "hide": ["coin", "tone"], "max_leak": 0.5}
    coin, tone = evaluate(defense="static", **study).summary
    assert "no leak in the control" in coin["reason"] and "control" not in tone["reason"]
    flag = "attribute:linear is no better than the floor on the principal components of undefended images"
    assert (coin["flags"], tone["flags"]) == ([flag], [])
    assert flag in privplat.summary()["flags"][0]


def test_an_informed_attacker_below_a_naive_one_is_flagged():
    (summary,) = evaluate(defense="none", attack=["as-is", "inversion:nearest"]).summary
    assert any("below the best naive one" in flag for flag in summary["flags"])
    assert not evaluate(defense="none", attack=["as-is", "inversion:linear"], store="other").summary[0]["flags"]


def test_a_picture_that_is_saved_again_under_other_subjects_is_flagged():
    folder = make_folder("data", subjects=30)
    study = {"dataset": folder, "defense": "thumb", "attack": "inversion:linear"}
    assert not evaluate(**study).summary[0]["flags"]
    picture = np.array(Image.open(folder / "img/0_0.png"))
    for subject in range(1, 6):
        picture[subject, 0] += 1
        Image.fromarray(picture).save(folder / f"img/{subject}_0.png")
    (flag,) = evaluate(**study).summary[0]["flags"]
    assert "6 victims' images have a duplicate in another role: img/0_0.png = " in flag


def test_the_kept_labels_alone_reveal_what_they_determine():
    study = {"defense": "constant", "attack": ["inversion:linear", "attribute:linear", "matcher:plain"], "keep": "tone"}
    report = evaluate(dataset="tones:subjects=90,photos=2", hide=["pixels", "identity", "coin", "rare"], **study)
    alone = [one["kept_alone"] and one["kept_alone"]["score"] for one in report.summary]
    # Tone is 97% of the variance. Half of all strangers differ in it and the rest tie, for an AUC of 0.75.
    assert alone[:4] == pytest.approx([0.967, 0.5, 0, 0.5], abs=0.06) and alone[4] is None
    assert [one["verdict"] for one in report.summary[:4]] == ["inconclusive"] * 4


def test_the_grade_alone_links_deepdrids_patients(real_data):
    report = evaluate(
        dataset=real_data / "deepdrid", defense="constant", attack=["matcher:plain", "attribute:linear"], metric="auc",
        hide="identity", keep="grade",
    )  # fmt: skip
    assert report.summary[0]["kept_alone"]["score"] == pytest.approx(0.6, abs=0.1)


def test_what_the_subjects_can_support_is_said_before_any_training():
    run = cli("run", "--defense", "pca", "--attack", "attribute:linear", "--hide", "eye", "--size", 16)
    assert run.stderr.startswith("eye: the smallest tolerance that these subjects can support is 0.146. At 0.05,")


def test_two_defenses_differ_by_less_than_their_own_intervals_can_show():
    report = evaluate(defense=["pca:dims=2", "pca:dims=3"], attack="inversion:linear", metric="mse")
    narrow, wide = report.summary
    (gap,) = privplat.compare("pca:dims=3", "PCA: dims=2.0").to_dict("records")
    assert wide["low"] < narrow["high"] and gap["low"] > 0
    assert gap["difference"] == pytest.approx(wide["score"] - narrow["score"]) == gap["attackers"][0]["difference"]

    first, second = (privplat.per_image(one).groupby("subject")["value"].mean() for one in report.results)
    paired = stats.ttest_rel(first, second).confidence_interval()
    assert [gap["low"], gap["high"]] == pytest.approx(np.divide(paired, report.results[0]["floor"]), abs=0.015)
    assert "the first leaks more" in cli("compare", "pca:dims=3", "pca:dims=2").stdout


def test_a_comparison_says_when_it_is_unfair_or_impossible():
    evaluate(defense="thumb", attack=["inversion:linear", "inversion:nearest"])
    evaluate(defense="pca", attack="inversion:nearest")
    evaluate(defense="none", attack="as-is", seed=1)
    assert "inversion:linear ran on thumb only" in cli("compare", "pca:dims=64", "thumb").stdout
    for other, message in (("none", "share no target"), ("thumbs", "Did you mean 'thumb'")):
        run = cli("compare", "pca", other)
        assert run.exit_code == 2 and message in run.stderr


def test_an_attacker_with_fewer_subjects_learns_from_a_part_of_what_one_with_more_has():
    seen = []

    class Counter(Attack):
        name, targets = "counter", ("pixels",)

        def guess(self, task):
            seen.append({image.numpy().tobytes() for image in task.learn.images[:]})
            return task.victims[:]

    evaluate(defense="none", attack=[Counter(subjects=3), Counter(subjects=6), Counter()], folds=1)
    assert list(map(len, seen)) == [6, 12, 20] and seen[0] < seen[1] < seen[2]
    (summary,) = evaluate(defense="thumb", attack="inversion:linear,subjects=2/10").summary
    assert [one["subjects"] for one in summary["attackers"]] == [2, 10]
    assert scores(summary)["inversion:linear,subjects=2"] < summary["score"] - 0.1


@pytest.mark.quick
def test_a_defense_that_doubts_itself_is_flagged_and_never_cleared():
    plugins = write_plugin(
        "plugins",
        "unsure",
        """
        class Unsure(Defense):
            name = "unsure"
            def release(self, images):
                return self.context.noise(images[:, :, 0, 0])
            def doubts(self, data):
                return [f"tried on {len(data.images)} images of {data.hide[0].name}"]
        @hookimpl
        def privplat_defenses():
            return [Unsure]
        """,
    )
    (summary,) = evaluate(defense="unsure", attack="inversion:linear", plugins_dir=plugins, max_leak=0.9).summary
    assert "tried on 20 images of pixels" in summary["flags"]
    assert summary["verdict"] == "inconclusive" and "tried on 20 images" in summary["reason"]


@pytest.mark.quick
def test_no_upper_bound_is_lower_than_the_subjects_can_support():
    study = {"dataset": "tones:subjects=27", "defense": "constant", "hide": ["pixels", "coin"], "keep": "tone"}
    for one in evaluate(**study, attack=["inversion:linear", "attribute:linear"]).summary:
        assert one["high"] >= one["smallest_tolerance"] >= 3 / 27 and "at most" not in (one["reason"] or "")
        assert all(part["high"] >= one["smallest_tolerance"] for part in (one["detail"], one["kept_alone"]) if part)
        assert all(own["high"] - own["score"] >= 0.99 * 3 / 27 for own in one["attackers"])


def test_an_attack_that_lacked_the_encoders_gradients_is_still_owed():
    def rounded(images):
        return (images.mean((2, 3)) * 4).round()

    (summary,) = evaluate(defense=rounded, attack="inversion:optimise", folds=1).summary
    assert "inversion:optimise" in summary["missing"]
