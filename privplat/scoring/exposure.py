"""Whether a few people are exposed although the average is near the floor: true positives at 0.1% false positives."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # It loads the slow scipy.stats on first use, which showing results never needs.

from privplat.scoring.statistics import Array

FALSE_POSITIVE_RATE = 0.001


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


@dataclass(frozen=True)
class Exposure:
    """How many subjects an attacker singled out, how many luck would, and how often luck would reach as many."""

    found: int
    expected: float
    chance: float


def exposure(questions: Sequence[Sequence[Claims]]) -> Exposure:
    """The least likely of several questions, such as one for each class, each with claims for every fold."""
    worst = min(map(_over_folds, questions), key=lambda one: one.chance)
    return Exposure(worst.found, worst.expected, min(1.0, worst.chance * len(questions)))


def _over_folds(folds: Sequence[Claims]) -> Exposure:
    found, expected, laws = 0, 0.0, []
    for claims in folds:
        if not len(claims.true) or not len(claims.false):
            continue
        # A person's photos are one piece of evidence, so each person enters with their most confident claim.
        true, false, trials = _best_of_each(claims.true, claims.true_of), claims.false, len(claims.true)
        if claims.false_of is not None:
            false, trials = _best_of_each(false, claims.false_of), len(true)
        rank = int(FALSE_POSITIVE_RATE * len(false)) + 1
        found += int((true > np.partition(false, -rank)[-rank]).sum())
        expected += trials * rank / (len(false) + 1)
        laws.append((trials, rank, len(false) + 1 - rank))
    # If true and false claims are alike, the count above the false ones' order statistic is beta-binomial.
    fewer = np.ones(1)
    for law in laws if found else ():
        fewer = np.convolve(fewer, scipy.stats.betabinom.pmf(np.arange(found), *law))[:found]
    return Exposure(found, expected, max(0.0, 1 - float(fewer.sum())) if found else 1.0)


def _best_of_each(scores: Array, subjects: Array) -> Array:
    names, subject = np.unique(subjects, return_inverse=True)
    best = np.full(len(names), -np.inf)
    np.maximum.at(best, subject, scores.astype(np.float64))
    return best
