"""What only a person's whole set of releases tells is read, and nothing where it tells nothing."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import spearmanr
from sklearn.metrics import balanced_accuracy_score
from test_digits import task_of

from privplat import Context, NotApplicable
from privplat.plugins.attacks.sets import LabelSets, QuantitySets

PEOPLE = 240


def guessed(attack, release, secret, subjects):
    task, half = task_of(release, attack.targets[0], secret[subjects], subjects)
    task = replace(task, pseudonyms=subjects[half:] - subjects[half])
    return secret[subjects[half:]], attack().fresh(Context()).guess(task)


def score(release, secret, subjects):
    truth, guess = guessed(LabelSets, release, secret, subjects)
    return balanced_accuracy_score(truth, guess.argmax(1), adjusted=True)


@pytest.mark.parametrize("form", ["size", "parity", "spread", "duplicate", "one spread", "together", "nothing"])
def test_a_label_is_read_from_a_set(form):
    rng = np.random.default_rng(0)
    secret = rng.integers(2, size=PEOPLE)
    sizes = {"size": 1 + 3 * secret, "parity": 2 * rng.integers(1, 5, PEOPLE) + secret}
    subjects = np.repeat(np.arange(PEOPLE), sizes.get(form, rng.integers(5, 9, PEOPLE)))
    release, told = rng.standard_normal((len(subjects), 40)), secret[subjects] == 1
    firsts = np.searchsorted(subjects, subjects)
    if form == "spread":
        release[told] = 0.8 * release[firsts[told]] + 0.6 * rng.standard_normal((told.sum(), 40))
    elif form == "duplicate":
        release[firsts[told] + 1] = release[firsts[told]]
    elif form == "one spread":
        release[told, 17] = release[firsts[told], 17]
    elif form == "together":
        release[:, 31] = np.where(told, 1, -1) * release[:, 8]
    found = score(release, secret, subjects)
    assert abs(found) < 0.25 if form == "nothing" else found > 0.95


def test_a_quantity_is_read_from_how_many_images_a_person_has():
    rng = np.random.default_rng(1)
    visits = rng.integers(1, 7, PEOPLE // 2)
    subjects = np.repeat(np.arange(len(visits)), visits)
    images = rng.integers(256, size=(len(subjects), 3, 12, 12), dtype=np.uint8)
    truth, guess = guessed(QuantitySets, images, visits * 10.0, subjects)
    assert spearmanr(guess[:, 0], truth)[0] > 0.97


def test_with_one_row_for_each_person_there_is_no_set():
    with pytest.raises(NotApplicable):
        score(np.eye(20), np.arange(20) % 2, np.arange(20))
