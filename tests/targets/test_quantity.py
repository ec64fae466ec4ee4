import numpy as np
import pandas as pd
import pytest
import torch
from conftest import evaluate, make_folder, row, scores, stored
from PIL import Image
from scipy import stats
from sklearn.metrics import roc_auc_score

from privplat import InputError, Target
from privplat.core.steps import measure
from privplat.scoring.exposure import exposure
from privplat.storage.artifacts import Artifact
from privplat.targets import KINDS
from privplat.targets.base import TargetSplit

KIND, AGE = KINDS["quantity"], Target("age", "quantity")
HIDDEN = {"hide": "age", "kind": "age=quantity"}


def scorer_of(truth, subjects):
    return KIND.scorer(KIND.victims(AGE, [TargetSplit(subjects[:0], np.arange(len(truth)), labels=truth)], subjects), 0)


def assess(guess, truth, subjects):
    guess = np.column_stack([guess, np.zeros(len(guess))]) if guess.ndim == 1 else guess
    return KIND.assess(torch.tensor(guess), None, torch.tensor(truth), subjects)


def score(guess, truth):
    return KIND.score.of_sums(KIND.score.terms(assess(guess, truth, np.arange(len(truth)))[0]).sum(0)[None])[0]


def test_the_score_is_spearmans_and_ties_in_the_truth_cost_nothing():
    truth, noise = np.random.default_rng(0).standard_cauchy((2, 300))
    guess, rare = truth + noise, (truth > 10).astype(float)
    assert score(guess, truth) == pytest.approx(stats.spearmanr(guess, truth).statistic)
    assert score(guess, rare) == pytest.approx(2 * roc_auc_score(rare, guess) - 1)
    assert [score(one, truth.round()) for one in (truth, 0 * truth, -truth)] == pytest.approx([1, 0, -1])


def test_each_fold_is_ranked_whole_and_apart():
    class Context:
        device, seed, track = "cpu", 0, staticmethod(iter)

    truth, rows = np.arange(600.0), np.arange(600).reshape(2, 300)
    victims = KIND.victims(AGE, [TargetSplit(rows[1 - n], rows[n], labels=truth) for n in (0, 1)], rows.ravel())
    guess = truth + np.random.default_rng(0).normal(0, 100, 600) - 5000 * (truth >= 300)
    guesses = [Artifact({"values": np.column_stack([guess[one]] * 2)}) for one in rows]
    found = measure.score(Context, victims, Artifact({"values": truth[:, None]}), guesses, guesses).meta["value"]
    assert found == pytest.approx(np.mean([stats.spearmanr(guess[one], one).statistic for one in rows]), abs=1e-5)


@pytest.mark.parametrize("zeros", [0, 0.9])
def test_the_blind_variance_is_that_of_guessing_once_for_each_subject(zeros):
    rng, subjects = np.random.default_rng(0), np.arange(200).repeat(np.arange(200) % 5 + 1)
    truth = (rng.random(200) - zeros).clip(0)[subjects]
    spread = np.std([score(rng.random(200)[subjects], truth) for _ in range(400)])
    assert scorer_of(truth, subjects).smallest_tolerance == pytest.approx(1.96 * spread, rel=0.12)


def test_the_interval_covers():
    rng, subjects, covered = np.random.default_rng(0), np.arange(100).repeat(3), 0
    for _ in range(100):
        truth, noise = rng.normal(size=(2, 100))[:, subjects]
        (found,) = scorer_of(truth, subjects).together([assess(truth + 3**0.5 * noise, truth, subjects)[0]])
        covered += found.low < 6 / np.pi * np.arcsin(0.5 / 2) < found.high
    assert covered >= 91


@pytest.mark.parametrize(("spread", "error"), [(1, 2), (20, 0)])
def test_a_few_given_away_are_found_whether_roughly_among_the_modest_or_exactly_among_the_wild(spread, error):
    rng, subjects = np.random.default_rng(0), np.arange(2000)
    truth, guess = rng.uniform(20, 90, 2000), rng.normal(55, spread, 2000)

    def chance():
        return exposure(KIND.questions([[one] for one in assess(guess, truth, subjects)[1]])).chance

    assert chance() > 0.05
    guess[:30] = truth[:30] + rng.normal(0, error, 30)
    assert chance() < 1e-4 and score(guess, truth) < 0.05


@pytest.fixture
def people():
    """Skewed ages, with one typing error and some missing, and noise."""
    rng = np.random.default_rng(0)
    hidden, noise = rng.normal(size=600), rng.normal(size=(600, 4))
    ages = np.exp(3.5 + hidden / 2)
    ages[0], ages[1:6] = 1e6, np.nan
    return hidden, ages, noise


def test_every_attacker_of_vectors_finds_a_planted_correlation(people):
    hidden, ages, vectors = people
    vectors[:, 0] = 1e-6 * (hidden + vectors[:, 0] / 2)
    report = evaluate(**stored(vectors, age=ages), **HIDDEN, folds=1)
    (summary,), best = report.summary, 6 / np.pi * np.arcsin(1.25**-0.5 / 2)
    assert summary["verdict"] == "leak" and summary["score"] == pytest.approx(best, abs=0.04)
    assert any("5 images have no value" in flag for flag in summary["flags"]) and not report.failures
    others = ("regression:quadratic", "regression:digits with the low digits")
    found = {name: value for name, value in scores(summary).items() if name not in others}
    assert len(found) >= 7 and min(found.values()) > best - 0.1


def test_a_product_of_two_coordinates_is_found(people):
    vectors = np.random.default_rng(1).normal(size=(600, 60))
    study = stored(vectors, age=vectors[:, 7] * vectors[:, 31])
    assert evaluate(**study, **HIDDEN, attack="regression:quadratic", folds=1).summary[0]["score"] > 0.9


def test_pooling_averages_the_noise_of_a_persons_releases_away(people):
    hidden, _, noise = people
    ages = hidden[:75].repeat(8)
    study = stored(ages[:, None] + 2 * noise[:, :1], photos=8, age=ages)
    found = scores(evaluate(**study, **HIDDEN, attack=["regression:linear", "regression:pooled,of=linear"]).summary[0])
    assert found["regression:linear"] < 0.5 and found["regression:pooled,of=linear"] > 0.65


def test_an_honest_file_passes_and_one_that_tells_the_distance_from_the_middle_does_not(people):
    hidden, ages, vectors = people
    options = HIDDEN | {"max_leak": 0.3, "folds": 1}
    assert evaluate(**stored(vectors, age=ages), **options).summary[0]["verdict"] == "none-found"
    vectors[:, 0] = np.abs(hidden)
    (summary,) = evaluate(**stored(vectors, age=ages), **options, attack="regression:kernel").summary
    assert summary["verdict"] == "inconclusive" and "on the distance from the middle" in summary["reason"]


def test_a_column_of_the_file_is_scanned_and_kept_labels_have_their_price(people):
    hidden, ages, vectors = people
    study = stored(vectors, age=ages, old=hidden > 0)
    np.savez("vectors.npz", **np.load("vectors.npz"), born=2000 - 10 * hidden)
    report = evaluate(**study, **HIDDEN, keep="old", attack=["regression:linear", "attribute:linear"], folds=1)
    summary = row(report.summary, target="age")
    assert scores(summary)["scan of the column born"] > 0.95
    assert summary["kept_alone"]["score"] == pytest.approx(0.75, abs=0.04)


def test_a_kept_quantity_is_read_from_images_in_its_own_units(tmp_path):
    folder, rng = make_folder(tmp_path / "data", subjects=90, photos=1), np.random.default_rng(0)
    table = pd.read_csv(folder / "labels.csv").assign(age=rng.uniform(20, 80, 90))
    table.to_csv(folder / "labels.csv", index=False)
    for file, age in zip(table.file, table.age, strict=True):
        Image.fromarray((2 * age + rng.integers(0, 40, (16, 16, 3))).astype(np.uint8)).save(folder / file)
    attacks = ["regression:linear", "regression:informed", "regression:naive"]
    report = evaluate(dataset=folder, defense="none", keep="age", kind="age=quantity", attack=attacks, folds=1)
    assert len(found := scores(report.summary[0])) == 3 and min(found.values()) > 0.8
    error = row(report.results, attack="regression:linear", metric="absolute-error")
    assert error["value"] < 5 and error["floor"] == pytest.approx(15, abs=4)


def test_too_few_values_are_refused():
    with pytest.raises(InputError, match="too few images have a value for age"):
        evaluate(**stored(np.eye(30), age=[1, 2, 3] + [None] * 27), **HIDDEN)
