"""Intervals that resample subjects: photos of one person are not independent evidence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from privplat.core.data import Array

Statistic = Callable[[Array], Array]
"""Weights [B, N] -> the statistic [B], with image n counted `weights[b, n]` times."""

RESAMPLES = 2000
_BLOCK = 100
_TAIL = 0.025


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


def effective_count(subjects: Array) -> float:
    """How many equally photographed subjects these are worth (Kish). One person with most images counts as few."""
    sizes = np.unique(subjects, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def estimate(statistic: Statistic, subjects: Array, seed: int, worth: float | None = None) -> Estimate:
    """The statistic, with its 95% interval. `worth` is the effective count, if only some subjects bear on it."""
    return estimate_together([statistic], subjects, seed, worth)[0]


def estimate_together(
    statistics: Sequence[Statistic], subjects: Array, seed: int, worth: float | None = None
) -> list[Estimate]:
    """Estimates whose lower bounds hold all at once, so that the luckiest of many attackers proves no leak.

    Each upper bound is the statistic's own: the largest of them already bounds the largest statistic.
    """
    _, subject = np.unique(subjects, return_inverse=True)
    count = int(subject.max()) + 1
    generator = np.random.default_rng(seed)
    blocks = []
    for _ in range(RESAMPLES // _BLOCK):
        weights = generator.multinomial(count, np.full(count, 1 / count), _BLOCK)[:, subject].astype(np.float64)
        blocks.append(np.stack([statistic(weights) for statistic in statistics], axis=1))
    draws = np.concatenate(blocks)
    draws = draws[np.isfinite(draws).all(axis=1)]  # A resample can miss all but one class.
    values = np.array([statistic(np.ones((1, len(subject))))[0] for statistic in statistics])
    if count < 2 or not len(draws) or not np.isfinite(values).all():
        raise ArithmeticError("the result is undefined on these victims: they are too few, or all alike")

    # Percentile intervals are too narrow for few subjects. This widens them as Student's t widens a normal one.
    worth = max(2, effective_count(subjects) if worth is None else worth)
    tail = special.ndtr(np.sqrt(worth / (worth - 1)) * special.stdtrit(worth - 1, _TAIL))
    low, high = np.quantile(draws, [tail, 1 - tail], axis=0)
    if len(statistics) > 1:
        spread = draws.std(axis=0)
        luckiest = ((draws - values) / np.where(spread > 1e-12, spread, np.inf)).max(axis=1)
        low = np.minimum(low, values - np.quantile(luckiest, 1 - tail) * spread)
    return [
        Estimate(float(value), float(min(lower, value)), float(max(upper, value)))
        for value, lower, upper in zip(values, low, high, strict=True)
    ]
