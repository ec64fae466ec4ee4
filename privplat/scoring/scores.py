"""Scores from the floor (0) to perfect (1), as functions of the per-image values that the store keeps."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from privplat.scoring.statistics import Array, Estimate, intervals, resampled_sums

NOTICEABLE = 0.01
"""A score, or a gap between two, that is worth a remark."""
UNSEEN_PEOPLE = 3
"""The rule of three: a share 3 / n of a population is missed by one sample of n in twenty."""


@dataclass(frozen=True)
class Score:
    """It depends on its images through the sums of some terms only, which makes it cheap to resample."""

    terms: Callable[[Array], Array]
    of_sums: Callable[[Array], Array]
    reversible: bool = True
    """Whether answers that are reliably wrong can be read backwards."""
    finer: Callable[[Array], "Score | None"] = lambda values: None
    """For these per-image values, a second score that sees what this one dilutes, such as vessels among pixels."""
    finer_words: str = ""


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

    score: Score
    subjects: Array
    effective_subjects: float
    seed: int
    smallest_tolerance: float = 0.0
    """No target's upper bound is lower, however steady its attackers' answers are."""
    looks: int = 0
    """If attacks may stop at the first that proves a leak: how many there are in all."""

    def together(self, attackers: Sequence[Array]) -> list[Estimate]:
        # Resampling cannot show the share of people who may be wholly exposed with none of them in the sample.
        unseen = min(1, UNSEEN_PEOPLE / self.effective_subjects)
        estimates = intervals(self._draws(attackers), self.effective_subjects, self.looks)
        return [replace(one, high=max(one.high, one.value + (1 - one.value) * unseen)) for one in estimates]

    def finer(self, values: Array) -> "Scorer | None":
        return replace(self, score=score) if (score := self.score.finer(values)) else None

    def strongest(self, attackers: Mapping[str, Array]) -> Strongest:
        if not attackers:
            return Strongest()
        names = sorted(attackers)
        bounds = np.array([[one.value, one.low, one.high] for one in self.together([attackers[n] for n in names])])
        score, low, high = bounds.max(axis=0).clip(0, 1).tolist()
        high = 1.0 if self.looks else max(high, self.smallest_tolerance)  # Those that never ran may get anything.
        return Strongest(names[bounds[:, 0].argmax()], score, low, high)

    def difference(self, first: Sequence[Array], second: Sequence[Array]) -> Estimate:
        """The strongest of `first` less the strongest of `second`, which are chosen anew in each resample."""
        ours, theirs = (
            side.max(axis=1).clip(0, 1) for side in np.split(self._draws([*first, *second]), [len(first)], 1)
        )
        return intervals((ours - theirs)[:, None], self.effective_subjects)[0]

    def _draws(self, attackers: Sequence[Array]) -> Array:
        sums = resampled_sums(np.hstack([self.score.terms(values) for values in attackers]), self.subjects, self.seed)
        return np.stack([self.score.of_sums(part) for part in np.split(sums, len(attackers), axis=1)], axis=1)


def counts(knows: str, role: str) -> bool:
    """Whether an attack enters a score. A defense can satisfy its own model and still be useless to any other."""
    return not (role == "keep" and knows == "own-model")
