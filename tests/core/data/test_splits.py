import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privplat import InputError, Target
from privplat.core.data import splits
from privplat.targets import KINDS
from privplat.targets.pairs import fixed_lineup, gallery_lineup

pytestmark = pytest.mark.quick

photos_each = st.lists(st.integers(1, 6), min_size=20, max_size=60)


@given(photos_each, st.integers(1, 10), st.integers(0, 99))
def test_roles_share_no_subject_and_no_two_folds_train_on_each_other(photos, count, seed):
    subjects = np.arange(len(photos)).repeat(photos)
    folds = splits.roles(subjects, count, seed)
    assert len(folds) == count
    for fold in folds:
        parts = [fold.fit, fold.hide.learn, fold.hide.score]
        assert all(map(len, parts))
        assert sorted(np.concatenate(parts)) == list(range(len(subjects)))
        assert not any(set(subjects[a]) & set(subjects[b]) for a, b in itertools.combinations(parts, 2))
    for a, b in itertools.combinations(folds, 2):
        assert not set(a.hide.score) & set(b.hide.score)
        assert not (set(a.hide.learn) & set(b.hide.score) and set(b.hide.learn) & set(a.hide.score))
    if count >= 3:
        assert sum(len(fold.hide.score) for fold in folds) == len(subjects)


def shuffled(rows):
    return abs(np.corrcoef(rows, np.arange(len(rows)))[0, 1]) < 0.3


@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_of_target_mixes_the_roles_or_puts_the_victims_in_the_files_order(kind):
    subjects = np.arange(900) // 3
    (fold,) = splits.roles(subjects, 1, seed=0)
    people = SimpleNamespace(subjects=subjects, labels={"t": subjects % 2}, pairs=None)
    split = KINDS[kind].split(Target("t", kind), fold.membership if kind == "membership" else fold.hide, people)
    assert not set(subjects[split.learn]) & set(subjects[split.score])
    assert all(map(shuffled, [split.lineup.probes, split.lineup.gallery] if split.lineup else [split.score]))


def test_cross_validation_shuffles_its_victims_too():
    fold = splits.held_out(None, np.arange(300) % 2, 2, seed=0)[0]
    assert shuffled(fold.hide.score) and shuffled(fold.keep.score)


def test_leaving_rows_out_moves_no_row_to_another_role():
    (fold,) = splits.roles(np.arange(30), 1, seed=0)
    even = fold.only(np.arange(30) % 2 == 0).hide
    for before, after in ((fold.hide.learn, even.learn), (fold.hide.score, even.score)):
        assert after.tolist() == [row for row in before if row % 2 == 0]


def test_the_gallerys_order_does_not_tell_the_much_photographed_from_the_distractors():
    subjects = np.concatenate([np.arange(100).repeat(10), 100 + np.arange(100)])
    assert shuffled(subjects[gallery_lineup(np.random.default_rng(0).permutation(1100), subjects).gallery] < 100)


def test_a_fixed_pair_counts_only_if_it_is_two_images_of_the_victims():
    assert fixed_lineup(np.arange(4), np.array([[0, 1], [2, 2], [3, 9]])).fixed.tolist() == [[0, 1]]


def test_the_seed_decides_the_split():
    first, again, other = (splits.roles(np.arange(30), 3, seed)[0].fit.tolist() for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("by_subject", [False, True])
def test_the_papers_attacker_owns_the_held_out_tenth(by_subject):
    subjects = np.arange(100).repeat(4)
    strata = (subjects % 5 == 0).astype(int)
    for fold in splits.held_out(subjects if by_subject else None, strata, 10, seed=0):
        assert len(fold.hide.learn) == 40
        assert strata[fold.hide.learn].mean() == pytest.approx(0.2)
        assert set(fold.hide.score) == set(fold.fit) == set(fold.keep.learn)
        assert set(fold.hide.learn) == set(fold.keep.score)
        assert bool(set(subjects[fold.fit]) & set(subjects[fold.keep.score])) != by_subject


def test_too_few_subjects_are_refused():
    with pytest.raises(InputError, match="at least 6, and the data has 5"):
        splits.roles(np.arange(5).repeat(20), 3, seed=0)
