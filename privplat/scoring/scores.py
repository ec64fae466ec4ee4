"""Scores from the floor (0) to perfect (1), as functions of the per-image values that the store keeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privplat.scoring.statistics import Array, Estimate, intervals, resampled_sums

UNSEEN_PEOPLE = 3
"""The rule of three: a share 3 / n of a population is missed by one sample of n in twenty."""


@dataclass(frozen=True)
class Rule:
    """A score that depends on its images through sums only, which makes it cheap to resample."""

    terms: Callable[[Array], Array]
    of_sums: Callable[[Array], Array]


def _error_removed(sums: Array) -> Array:
    error, floor = sums.T
    return 1 - error / np.where(floor > 0, floor, np.nan)


def _class_terms(values: Array, column: int) -> Array:
    members = values[:, :1] == np.unique(values[:, 0])
    return np.hstack([members, members * values[:, [column]]])


def _over_classes(sums: Array) -> tuple[Array, Array]:
    """The sum of the classes' means, and how many classes there are, or NaN for one."""
    totals, hits = np.split(sums, 2, axis=1)
    present = (totals > 0).sum(axis=1)
    return (hits / np.where(totals > 0, totals, 1)).sum(axis=1), np.where(present > 1, present, np.nan)


def _balanced_accuracy(sums: Array) -> Array:
    recalls, classes = _over_classes(sums)
    return (recalls - 1) / (classes - 1)


def _balanced_rank(sums: Array) -> Array:
    ranks, classes = _over_classes(sums)
    return 2 * ranks / classes - 1


_AUC = Rule(
    lambda values: np.column_stack([values, np.ones(len(values))]),
    lambda sums: np.clip(2 * sums[:, 0] / sums[:, 1] - 1, -1, 1),
)

RULES = {
    "pixels": Rule(lambda values: values[:, :2], _error_removed),
    "pixels detail": Rule(lambda values: values[:, 2:], _error_removed),
    "label": Rule(lambda values: _class_terms(values, 1), _balanced_accuracy),
    "label detail": Rule(lambda values: _class_terms(values, 2), _balanced_rank),
    "identity": _AUC,
    "membership": _AUC,
}
"""For each kind of target. A `detail` sees what its score dilutes: vessels among pixels, one bit among 60 classes."""


@dataclass(frozen=True)
class Strongest:
    """All are None where no attack finished."""

    attack: str | None = None
    score: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Scorer:
    """Scores attackers, given as their per-image values, on one set of victims and the same resamples of them."""

    kind: str
    subjects: Array
    worth: float
    seed: int
    smallest_tolerance: float = 0.0
    """No target's upper bound is lower, however steady its attackers' answers are."""

    def together(self, attackers: Sequence[Array]) -> list[Estimate]:
        # Resampling cannot show the share of people who may be wholly exposed with none of them in the sample.
        unseen = min(1, UNSEEN_PEOPLE / self.worth)
        estimates = intervals(self._draws(attackers), self.worth)
        return [replace(one, high=max(one.high, one.value + (1 - one.value) * unseen)) for one in estimates]

    def detail(self, values: Array) -> "Scorer | None":
        """For pixels, and for a label of more than two classes: the scorer of the second, finer score."""
        finer = self.kind == "pixels" or (self.kind == "label" and values[:, 0].max() >= 2)
        return replace(self, kind=f"{self.kind} detail") if finer else None

    def strongest(self, attackers: Mapping[str, Array]) -> Strongest:
        if not attackers:
            return Strongest()
        names = sorted(attackers)
        bounds = np.array([[one.value, one.low, one.high] for one in self.together([attackers[n] for n in names])])
        score, low, high = bounds.max(axis=0).clip(0, 1).tolist()
        return Strongest(names[bounds[:, 0].argmax()], score, low, max(high, self.smallest_tolerance))

    def difference(self, first: Sequence[Array], second: Sequence[Array]) -> Estimate:
        """The strongest of `first` less the strongest of `second`, which are chosen anew in each resample."""
        ours, theirs = (
            side.max(axis=1).clip(0, 1) for side in np.split(self._draws([*first, *second]), [len(first)], 1)
        )
        return intervals((ours - theirs)[:, None], self.worth)[0]

    def _draws(self, attackers: Sequence[Array]) -> Array:
        rule = RULES[self.kind]
        sums = resampled_sums(np.hstack([rule.terms(values) for values in attackers]), self.subjects, self.seed)
        return np.stack([rule.of_sums(part) for part in np.split(sums, len(attackers), axis=1)], axis=1)


def counts(knows: str, role: str) -> bool:
    """Whether an attack enters a score. A defense can satisfy its own model and still be useless to any other."""
    return not (role == "keep" and knows == "own-model")
