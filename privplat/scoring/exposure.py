"""Whether a few people are exposed although the average is near the floor: true positives at 0.1% false positives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

import numpy as np
import scipy  # It loads the slow scipy.stats on first use, which showing results never needs.
from scipy import special

from privplat.scoring.statistics import Array

FALSE_POSITIVE_RATE = 0.001
FALSE_ALARMS = 0.1
FAR, FEWEST_FAR = 0.75, 3
"""An even leak does not put three people this much further out than the threshold is from the median."""
SHIFT_ALLOWED = 3
"""Two classes that lie 2 z apart give the score 2 Φ(z) - 1. More classes, and pixels, need more for the same score."""


@dataclass(frozen=True)
class Claims:
    """An attacker's confidence in some true claims and in some false ones, and whom each is about."""

    true: Array
    true_of: Array
    false: Array
    false_of: Array | None = None
    """None where false claims are about pairs of people."""

    @staticmethod
    def joined(parts: Sequence["Claims"]) -> "Claims":
        about = [part.false_of for part in parts if part.false_of is not None]
        columns = (np.concatenate([getattr(part, name) for part in parts]) for name in ("true", "true_of", "false"))
        true, true_of, false = columns
        return Claims(true, true_of, false, np.concatenate(about) if about else None)


class Question(TypedDict):
    found: int
    shift: float
    """By how many standard deviations the true claims lie above the false ones on the whole. 0 if some lie far out."""
    laws: list[list[float]]
    """For each fold: its trials, the rank of the threshold among the false claims, and how many lie below it."""


@dataclass(frozen=True)
class Exposure:
    """How many subjects an attacker singled out, how many luck would, and how often luck would reach as many."""

    found: int
    expected: float
    chance: float
    asked: int = 1
    unusual: Sequence[Question] = ()
    """Those of the questions `asked` that luck does not explain. Older stores have none."""

    def beyond(self, tolerance: float) -> "Exposure":
        """Where luck is helped by a leak that is spread evenly over everyone, as far as the tolerance allows one."""
        allowed = SHIFT_ALLOWED * special.ndtri((1 + tolerance) / 2)
        return _least_likely(self.unusual, self.asked, allowed) if self.unusual else self


def exposure(questions: Sequence[Sequence[Claims]]) -> Exposure:
    """The least likely of several questions, such as one for each class, each with claims for every fold."""
    counted = list(map(_counted, questions))
    unusual = [one for one in counted if _least_likely([one], len(counted), 0).chance < FALSE_ALARMS]
    return replace(_least_likely(counted, len(counted), 0), asked=len(counted), unusual=unusual)


def _counted(folds: Sequence[Claims]) -> Question:
    found, far, laws, above = 0, 0, [], []
    for claims in folds:
        if not len(claims.true) or not len(claims.false):
            continue
        # A person's photos are one piece of evidence, so each person enters with their most confident claim.
        true, false, trials = _best_of_each(claims.true, claims.true_of), claims.false, claims.true
        if claims.false_of is not None:
            false, trials = _best_of_each(false, claims.false_of), true
        false, rank = np.sort(false), int(FALSE_POSITIVE_RATE * len(false)) + 1
        found += int((true > false[-rank]).sum())
        far += int((true > false[-rank] + FAR * (false[-rank] - np.median(false))).sum())
        laws.append([len(trials), rank, len(false) + 1.0 - rank])
        above.append((np.searchsorted(false, trials) + np.searchsorted(false, trials, "right")) / (2 * len(false)))
    auc = np.concatenate(above).mean() if above and far < FEWEST_FAR else 0.5
    return Question(found=found, shift=float(np.sqrt(2) * special.ndtri(np.clip(auc, 0.5, 0.999))), laws=laws)


def _least_likely(questions: Sequence[Question], asked: int, allowed: float) -> Exposure:
    found = []
    for one in questions:
        # If true and false claims are alike, the count above the false ones' order statistic is beta-binomial.
        fewer, expected, count = np.ones(1), 0.0, one["found"]
        for trials, rank, below in one["laws"]:
            rate = min(special.ndtr(special.ndtri(rank / (rank + below)) + min(one["shift"], allowed)), 0.999)
            expected += trials * rate
            if count:
                law = scipy.stats.betabinom.pmf(np.arange(count), int(trials), rank, rank / rate - rank)
                fewer = np.convolve(fewer, law)[:count]
        chance = max(0.0, 1 - float(fewer.sum())) if count else 1.0
        found.append((chance, Exposure(count, float(expected), min(1.0, chance * asked))))
    return min(found, key=lambda pair: pair[0])[1]


def _best_of_each(scores: Array, subjects: Array) -> Array:
    names, subject = np.unique(subjects, return_inverse=True)
    best = np.full(len(names), -np.inf)
    np.maximum.at(best, subject, scores.astype(np.float64))
    return best
