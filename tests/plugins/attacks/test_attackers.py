from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import linear_model, model_selection, neighbors, preprocessing

from privplat import Context, Examples, Rows, Target, Task
from privplat.core.interface.context import seeded
from privplat.plugins.attacks.attribute import Forest, Logistic, Svm
from privplat.plugins.attacks.boosting import Boosting
from privplat.plugins.attacks.inversion import Linear, Nearest, PaperDecoder, Strong
from privplat.toolkit.linear import PENALTIES, Ridge, Scaler, subject_folds

CLASSIFIERS = [Svm, Forest, Boosting, Logistic]


def task(release, victims, images=None, labels=None, classes=3):
    target = Target("pixels", "pixels") if labels is None else Target("t", "label", tuple(map(str, range(classes))))
    images = None if images is None else Rows(images.numpy())
    learn = Examples(images, np.arange(len(release)) // 2, {"t": labels})
    return Task(target, learn, Rows(release.numpy()), Rows(victims.numpy()), None, None)


def guess(attack, task):
    attack = attack().fresh(Context())
    with seeded(0, attack.context.device):
        return attack.guess(task), attack.context.curves


@pytest.mark.parametrize("width", [5, 80])
def test_ridge_agrees_with_scikit_learn_on_the_penalty_and_the_fit(width):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, width))
    y = x @ rng.normal(size=(width, 100)) + 4 * rng.normal(size=(60, 100)) + 3
    masks = subject_folds(np.arange(60) // 2, 5, seed=0)
    ours = Ridge(torch.tensor(x), torch.tensor(y), [torch.tensor(mask) for mask in masks])
    unit = ((x - x.mean(0)) ** 2).sum() / min(x.shape)
    search = model_selection.GridSearchCV(
        linear_model.Ridge(solver="svd"),
        {"alpha": [unit * penalty for penalty in PENALTIES]},
        scoring="neg_mean_squared_error",
        cv=[(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks],
    ).fit(x, y)
    assert (ours.penalty, ours.error) == pytest.approx((search.best_params_["alpha"], -search.best_score_))
    assert ours(torch.tensor(x + 1)).numpy() == pytest.approx(search.predict(x + 1), abs=1e-4)


@given(st.lists(st.integers(0, 9), min_size=2, max_size=50).filter(lambda s: len(set(s)) > 1), st.integers(0, 9))
def test_settings_are_chosen_on_whole_subjects(subjects, seed):
    subjects = np.array(subjects)
    masks = subject_folds(subjects, 3, seed)
    assert (np.sum(masks, axis=0) == 1).all()
    assert all(mask.any() and not set(subjects[mask]) & set(subjects[~mask]) for mask in masks)


def test_a_nearly_dead_coordinate_cannot_swamp_the_others():
    own = torch.randn(50, 3) * torch.tensor([1, 1, 0])
    own[0, 2] = 1e-9
    assert Scaler(own)(torch.ones(1, 3)).abs().max() < 20


def test_nearest_agrees_with_scikit_learn():
    generator = torch.Generator().manual_seed(0)
    codes = torch.randn(60, 4, generator=generator) * torch.tensor([1, 10, 100, 0.1])
    images = torch.rand(40, 3, 16, 16, generator=generator)
    scale = preprocessing.StandardScaler().fit(codes[:40]).transform
    nearest = neighbors.NearestNeighbors(n_neighbors=1).fit(scale(codes[:40])).kneighbors(scale(codes[40:]))[1][:, 0]
    assert torch.equal(guess(Nearest, task(codes[:40], codes[40:], images))[0], images[nearest])


@pytest.mark.parametrize("bend", [0, 1])
def test_strong_is_no_worse_than_linear_and_beats_it_where_the_code_is_not_linear(bend):
    generator = torch.Generator().manual_seed(0)
    codes = torch.randn(300, 3, generator=generator)
    patterns = torch.randn(3, 3, 4, 4, generator=generator).repeat_interleave(4, 2).repeat_interleave(4, 3)
    images = (0.5 + 0.05 * torch.tensordot(codes + bend * (codes**2 - 1), patterns, 1)).clamp(0, 1)
    problem = task(codes[:200], codes[200:], images[:200])
    problem = replace(problem, earlier={"linear": Rows(guess(Linear, problem)[0].numpy())})
    guesses = {attack: guess(attack, problem) for attack in (Linear, Strong, PaperDecoder)}
    error = {attack: (images[200:] - guessed).square().mean() for attack, (guessed, _) in guesses.items()}
    assert error[Strong] <= error[Linear] * (0.3 if bend else 1.001)
    assert error[PaperDecoder] < 0.3 * images.var(0).mean()
    assert len(guesses[PaperDecoder][1]["loss"]) == 50


@pytest.mark.parametrize("attack", CLASSIFIERS)
@pytest.mark.parametrize("present", [[0, 1, 2], [0, 2], [1, 2], [1]])
def test_classifiers_answer_in_the_targets_classes_whichever_they_met(attack, present):
    labels = np.resize(present, 60)
    codes = torch.eye(3)[labels] + 0.05 * torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    scores, _ = guess(attack, task(codes[:48], codes[48:], labels=labels[:48]))
    assert scores.shape == (12, 3)
    assert scores.argmax(1).tolist() == labels[48:].tolist()


@pytest.mark.parametrize("attack", CLASSIFIERS)
def test_one_victims_guess_does_not_depend_on_the_other_victims(attack):
    codes = torch.randn(70, 4, generator=torch.Generator().manual_seed(0))
    labels = (codes[:50, 0] > 0).long().numpy()
    alone, among = (
        guess(attack, task(codes[:50], victims, labels=labels))[0] for victims in (codes[50:51], codes[50:])
    )
    assert torch.allclose(alone[0, :2], among[0, :2])


def test_the_grid_search_moves_off_its_first_candidate_when_the_data_asks():
    class Tuned(Svm):
        grid = {"C": [1], "reach": [1e6, 1]}  # noqa: RUF012

    codes = torch.randn(160, 2, generator=torch.Generator().manual_seed(0))
    labels = (codes.norm(dim=1) > 1.2).long().numpy()
    scores, _ = guess(Tuned, task(codes[:100], codes[100:], labels=labels[:100], classes=2))
    assert (scores.argmax(1).numpy() == labels[100:]).mean() > 0.85
