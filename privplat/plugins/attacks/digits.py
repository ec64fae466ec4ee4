"""Attacks that read what a release's digits, bits, signs and spectra hold."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.plugins.attacks.linkage import Learned
from privplat.targets import kind_of
from privplat.toolkit.digits.evidence import Agreement, Numbers
from privplat.toolkit.digits.readings import Readings
from privplat.toolkit.digits.screening import ScreenedHead
from privplat.toolkit.linear import subject_folds

MOST_ROWS = 4000


class Digits(Attack):
    variant = "digits"
    specialist = True
    utility = False


class LabelDigits(Digits):
    """A forest or ridge regression on the readings that tell most: digits, bits, tables, products or spectra."""

    name = "attribute"
    targets: ClassVar[tuple[str, ...]] = ("label",)

    def guess(self, task: Task) -> Tensor:
        kind, labels, seed = kind_of(task.target), task.learn.labels[task.target.name], self.context.seed
        numbers, weights = kind.as_numbers(task.target, labels)
        # A draw by weight, so that the first rows hold the rare classes too.
        rows = np.argsort(np.random.default_rng(seed).exponential(size=len(labels)) / weights)[:MOST_ROWS]
        subjects = task.learn.subjects[rows]
        readings = Readings(task.learn_release, rows, Numbers(numbers[rows], subjects))
        own = readings(task.learn_release.take(rows))
        weights = kind.as_numbers(task.target, labels[rows])[1]
        head = ScreenedHead(own, numbers[rows], weights, subjects, seed, readings.blocks)
        parts = np.array_split(np.arange(len(task.victims)), 1 + len(task.victims) // MOST_ROWS)
        guessed = np.vstack([head(readings(task.victims.take(part))) for part in parts])
        return torch.from_numpy(kind.as_guess(task.target, labels, guessed))


class QuantityDigits(LabelDigits):
    """A forest or ridge regression on the readings that tell most: digits, bits, tables, products or spectra."""

    name = "regression"
    targets = ("quantity",)


class IdentityDigits(Digits):
    """The learned metric, on the readings, such as digits or spectra, in which one person's releases agree."""

    name = "matcher"
    targets = ("identity",)

    _readings: Readings | None = None

    def released_gallery(self) -> bool:
        return True

    def guess(self, task: Task) -> Tensor:
        assert task.gallery is not None
        if self._readings is None:
            subjects = task.learn.subjects
            rows = _people_in_turn(subjects, self.context.seed)[:MOST_ROWS]
            self._readings = Readings(task.learn_release, rows, Agreement(subjects[rows]))
            own = self._readings(task.learn_release.take(rows))
            self._columns = self._best_columns(task, own, subjects[rows], self._readings.blocks)
            self._own = Rows(own[:, self._columns], task.learn_release.device)
            self._learn = replace(task.learn, subjects=subjects[rows])
            self._matcher = Learned(gallery="released").fresh(self.context)
        victims, gallery = self._read(task.victims), self._read(task.gallery)
        return self._matcher.guess(
            replace(task, learn=self._learn, learn_release=self._own, victims=victims, gallery=gallery)
        )

    def _read(self, release: Rows) -> Rows:
        assert self._readings is not None
        return Rows(self._readings(release)[:, self._columns], release.device)

    def _best_columns(self, task: Task, own: np.ndarray, subjects: np.ndarray, blocks: list[np.ndarray]) -> np.ndarray:
        """All, unless one block or the rest links held-out people far better, since weak readings add noise."""
        held, every = subject_folds(subjects, 2, self.context.seed)[0], np.arange(own.shape[1])
        parts = [*blocks, np.setdiff1d(every, np.concatenate([[], *blocks]))]

        def misses(columns: np.ndarray) -> float:
            matcher = Learned(gallery="released").fresh(self.context)
            release = Rows(own[:, columns], task.victims.device)
            trial = replace(task, learn=replace(task.learn, subjects=subjects[held]), learn_release=release.take(held))
            settings = matcher.learn(release.take(~held), subjects[~held])
            return 1 - max(matcher.trial(trial, trial.learn_release)[0] for _ in settings)

        if not (parts := [one for one in parts if 0 < len(one) < len(every)]):
            return every
        # The readings were fitted to these people too, and half the rows favour few features. So a small lead is none.
        missed = [misses(one) for one in parts]
        return parts[np.argmin(missed)] if 4 * min(missed) < misses(every) else every


def _people_in_turn(subjects: np.ndarray, seed: int) -> np.ndarray:
    """The rows of those who have several, person by person. Each one's first four come before anybody's next."""
    rng = np.random.default_rng(seed)
    place = rng.permutation(subjects.max() + 1)[subjects]
    rows = np.lexsort([rng.random(len(subjects)), place])
    rows = rows[np.bincount(subjects)[subjects[rows]] > 1]
    if len(np.unique(subjects[rows])) < 2:
        raise NotApplicable
    turn = (np.arange(len(rows)) - np.searchsorted(place[rows], place[rows])) // 4
    return rows[np.argsort(turn, kind="stable")]


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [LabelDigits, QuantityDigits, IdentityDigits]
