import numpy as np
import pytest
from scipy import stats

from privplat.papers.folds import paired_difference
from privplat.scoring.scores import Scorer
from privplat.scoring.statistics import estimate
from privplat.targets import KINDS

pytestmark = pytest.mark.quick


def mean_of(values):
    return lambda weights: weights @ values / weights.sum(axis=1)


def test_the_interval_of_a_mean_is_students():
    values = np.random.default_rng(0).normal(3, 1, 200)
    ours = estimate(mean_of(values), np.arange(200), seed=0)
    assert (ours.low, ours.high) == pytest.approx(stats.ttest_1samp(values, 0).confidence_interval(), abs=0.012)


def test_more_copies_of_each_subject_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=40)
    once = estimate(mean_of(values), np.arange(40), seed=0)
    often = estimate(mean_of(values.repeat(10)), np.arange(40).repeat(10), seed=0)
    assert (often.low, often.high) == pytest.approx((once.low, once.high))


def test_intervals_cover_the_truth_with_few_subjects_of_several_images():
    rng = np.random.default_rng(0)
    subjects = np.arange(15).repeat(4)
    trials = [estimate(mean_of(rng.normal(size=15)[subjects] + rng.normal(size=60)), subjects, 0) for _ in range(400)]
    assert 0.925 <= np.mean([trial.low <= 0 <= trial.high for trial in trials]) <= 0.98


def test_the_luckiest_of_many_useless_attackers_proves_nothing():
    rng = np.random.default_rng(0)
    false_alarms = 0
    for seed in range(400):
        attackers = list(0.5 + 0.2 * rng.normal(size=(12, 60)))
        false_alarms += (
            max(one.low for one in Scorer(KINDS["identity"].score, np.arange(60), 60, seed % 2).together(attackers)) > 0
        )
    assert false_alarms / 400 <= 0.05  # Separate intervals would raise 26%.


def test_the_summary_takes_the_best_score_and_the_widest_upper_bound():
    rng = np.random.default_rng(0)
    floor = np.ones(50)
    steady, erratic = np.full(50, 0.5), np.where(rng.random(50) < 0.26, 2.0, 0.0)
    attackers = {
        "steady": np.stack([steady, floor], 1),
        "erratic": np.stack([erratic + 0.55 - erratic.mean(), floor], 1),
    }
    best = Scorer(KINDS["pixels"].score, np.arange(50), 50, seed=0).strongest(attackers)
    assert (best.attack, best.score, best.low) == ("steady", pytest.approx(0.5), pytest.approx(0.5))
    assert best.high > 0.6


def test_fold_differences_widen_the_paired_t_interval_for_shared_training_data():
    ours, baseline = np.random.default_rng(0).normal(size=(2, 10))
    low, high = stats.ttest_rel(ours, baseline).confidence_interval(1 - 0.05 / 6)
    gap = paired_difference(ours, baseline, comparisons=6)
    assert gap.value == pytest.approx((low + high) / 2)
    assert gap.high - gap.low == pytest.approx((high - low) * np.sqrt(1 + 10 / 9))
