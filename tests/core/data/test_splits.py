import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from privplat import InputError
from privplat.core.data import splits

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


def test_the_order_of_victims_does_not_follow_the_files():
    score = splits.roles(np.arange(300) // 2, 3, seed=0)[0].hide.score
    assert abs(np.corrcoef(score, np.arange(len(score)))[0, 1]) < 0.3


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
