"""Intervals that resample subjects: photos of one person are not independent evidence.

Draws are arrays whose first row is the sample itself, and whose other rows are its resamples.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

Array = NDArray[Any]
Statistic = Callable[[Array], Array]
"""Weights [B, N] -> the statistic [B], with image n counted `weights[b, n]` times."""

RESAMPLES = 2000
TAIL = 0.025
_BLOCK = 100


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def effective_count(subjects: Array) -> float:
    """How many equally photographed subjects these are worth (Kish). One person with most images counts as few."""
    return equal_worth(np.unique(subjects, return_counts=True)[1])


def equal_worth(weights: Array) -> float:
    """How many of equal weight these weights are worth."""
    return float(weights.sum() ** 2 / (weights**2).sum())


def estimate(statistic: Statistic, subjects: Array, seed: int, effective_subjects: float | None = None) -> Estimate:
    """The statistic, with its 95% interval. Give `effective_subjects` if only some subjects bear on it."""
    _, subject = np.unique(subjects, return_inverse=True)
    draws = np.concatenate([statistic(counts[:, subject]) for counts in _blocks(subject, seed)])
    return intervals(draws[:, None], effective_count(subjects) if effective_subjects is None else effective_subjects)[0]


def resampled_sums(terms: Array, subjects: Array, seed: int) -> Array:
    """Draws [1 + RESAMPLES, K] of the sums of per-image terms [N, K], on the same resamples as `estimate`."""
    _, subject = np.unique(subjects, return_inverse=True)
    by_subject = np.stack([np.bincount(subject, column) for column in terms.T], axis=1)
    return np.concatenate([counts @ by_subject for counts in _blocks(subject, seed)])


def intervals(draws: Array, effective_subjects: float, looks: int = 0) -> list[Estimate]:
    """One estimate for each column. The lower bounds hold all at once: the luckiest of many attackers proves no leak.

    Each upper bound is the column's own, since the largest of them already bounds the largest statistic. If the
    columns are some of `looks` that could have been tried, chosen in any way, the lower bounds hold for all of those.
    """
    values, draws = draws[0], draws[1:]
    draws = draws[np.isfinite(draws).all(axis=1)]  # A resample can miss all but one class.
    if not len(draws) or not np.isfinite(values).all():
        raise ArithmeticError("the result is undefined on these victims: they are too few, or all alike")

    # Percentile intervals are too narrow for few subjects. This widens them as Student's t widens a normal one.
    effective_subjects = max(2, effective_subjects)
    tail = special.ndtr(
        np.sqrt(effective_subjects / (effective_subjects - 1)) * special.stdtrit(effective_subjects - 1, TAIL)
    )
    low, high = np.quantile(draws, [tail, 1 - tail], axis=0)
    if len(values) > 1:
        spread = draws.std(axis=0)
        luckiest = ((draws - values) / np.where(spread > 1e-12, spread, np.inf)).max(axis=1)
        low = np.minimum(low, values - np.quantile(luckiest, 1 - tail) * spread)
    if looks:  # Bonferroni's bound. The resamples are too few to show so small a tail, so theirs is stretched.
        stretch = special.stdtrit(effective_subjects - 1, TAIL / looks) / special.ndtri(tail)
        reach = np.maximum(values - np.quantile(draws, tail, axis=0), np.quantile(draws, 1 - tail, axis=0) - values)
        low = np.minimum(low, values - stretch * reach)
    return [
        Estimate(float(value), float(min(lower, value)), float(max(upper, value)))
        for value, lower, upper in zip(values, low, high, strict=True)
    ]


def _blocks(subject: Array, seed: int) -> Iterator[Array]:
    """How often each subject counts: once, and then as in each resample."""
    count = int(subject.max()) + 1
    if count < 2:
        raise ArithmeticError("the result is undefined on one subject")
    yield np.ones((1, count))
    for block in np.split(_resamples(count, seed), RESAMPLES // _BLOCK):
        yield block.astype(np.float64)


@functools.lru_cache(2)
def _resamples(count: int, seed: int) -> Array:
    generator = np.random.default_rng(seed)
    picks = (generator.integers(count, size=count) for _ in range(RESAMPLES))
    return np.stack([np.bincount(pick, minlength=count).astype(np.uint8) for pick in picks])
