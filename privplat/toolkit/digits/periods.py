"""Readings of where a value lies within a period. A bit, a digit, a remainder and a fractional part are all such."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.digits.evidence import Evidence, surprise

Reading = Callable[[Array], Array]
"""Flat rows of a release [n, D] -> features [n, F]."""
Found = tuple[float, Reading]
"""With its gain: by how much its surprise exceeds that of the plain values, and of the best of as many useless ones."""

SHORTLIST, MOST_SHARED = 96, 4096
_SCREENED, _FEWEST_ROWS, _BLOCK = 2**18, 96, 2**16
_ALL_BINS, _MOST_BINS = 2**24, 2**22
_PEAKS, _FEWEST_CYCLES = 6, 3


@dataclass(frozen=True)
class Source:
    """Numbers that may have periods."""

    numbers: Callable[[Array], Array]
    """Of some columns of the release, column by column."""
    periods: Array
    """[P, D] to try, with NaN where there is none. One row is one kind of period, which the columns may share."""

    def reading(self, sample: Array, columns: Array, periods: Array, circle: bool) -> Reading:
        """The place in the period, cut where few values lie. With `circle`, also its cosine and sine."""
        angles = np.float32(2 * np.pi) * _turns(self.numbers(sample[:, columns]), periods)
        mean = np.cos(angles).mean(axis=0, dtype=float) + 1j * np.sin(angles).mean(axis=0, dtype=float)
        cut = np.where(np.abs(mean) > 0.2, np.angle(mean) / (2 * np.pi) + 0.5, 0) - 1e-3

        def read(rows: Array) -> Array:
            turns = _turns(self.numbers(rows[:, columns]), periods)
            return np.hstack([(turns - cut) % 1, *(_circle(turns) if circle else ())], dtype=np.float32)

        return read


def tried_periods(source: Source, sample: Array, evidence: Evidence, plain: Array) -> Iterator[Found]:
    """The source's periods, screened on the first rows, in each column and in all at once."""
    few = sample[: max(_FEWEST_ROWS, _SCREENED // sample.shape[1])]
    chi_square, freedom = np.zeros(source.periods.shape, np.float32), 2 * evidence.freedom
    usable, width = ~np.isnan(source.periods), max(1, _BLOCK // len(few))
    for start in range(0, few.shape[1], width):
        block = slice(start, start + width)
        numbers = source.numbers(few[:, block]).astype(np.float64)
        for kind in np.flatnonzero(usable[:, block].any(axis=1)):
            turns = _turns(numbers, np.nan_to_num(source.periods[kind, block], nan=np.inf))
            chi_square[kind, block] = sum(map(evidence.chi_square, _circle(turns)))
    if not usable.any():
        return
    gains = np.where(usable, surprise(chi_square, freedom) - plain * len(few) / len(sample), -np.inf)
    best = np.argsort(-gains.ravel())[: min(SHORTLIST, usable.sum())]
    kinds, columns = np.unravel_index(best, gains.shape)
    yield from _confirmed(source, sample, evidence, plain, columns, source.periods[kinds, columns], usable.sum())

    # A whole embedding may tell little in each coordinate. The two best kinds are judged again on all rows.
    for kind in np.argsort(-(chi_square - freedom * usable).sum(axis=1))[:2]:
        if len(columns := spread_over(np.flatnonzero(usable[kind]))) > 1:
            values, periods = sample[:, columns], source.periods[kind, columns]
            read = source.reading(sample, columns, periods, circle=False)
            features = (read(sample), *_circle(_turns(source.numbers(values), periods)))
            total = max(evidence.chi_square(one).sum() for one in features)
            excess = total - max(0, evidence.chi_square(values).sum() - evidence.freedom * len(columns))
            yield float(surprise(excess, evidence.freedom * len(columns)) - np.log(20 * len(usable))), read


def searched_periods(sample: Array, evidence: Evidence, plain: Array, columns: Array) -> Iterator[Found]:
    """Any period of these columns, by a periodogram. Those of an unusual range get a finer one."""
    low, middle, high = np.quantile(sample[:, columns].astype(np.float64), [0.02, 0.5, 0.98], axis=0)
    reach = np.where(high > low, 1.5 * (high - low), np.inf)
    finest = min(_MOST_BINS, 16 * len(sample) ** 2)
    bins = np.full(len(columns), np.clip(_ALL_BINS // len(columns), 2**10, None))
    ranges = np.where(high > low, high - low, 0)
    widest = np.argsort(-ranges)[:4]
    bins[widest[ranges[widest] > 4 * np.median(ranges)]] = finest
    bins = 2 ** np.log2(bins.clip(16, finest)).astype(int)

    def spectrum(some: Array) -> Array:
        count = bins[some[0]]
        places = np.rint(((sample[:, columns[some]] - middle[some]) / reach[some] % 1) * count).astype(np.int64)
        power = evidence.spectrum(places % count, count)
        power[:, :_FEWEST_CYCLES] = 0
        return power

    peaks = np.zeros(len(columns))
    for count in np.unique(bins):
        alike = np.flatnonzero(bins == count)
        for some in np.array_split(alike, min(len(alike), 1 + len(alike) * count // 2**19)):
            peaks[some] = spectrum(some).max(axis=1)
    gains = surprise(peaks, 2 * evidence.freedom) - plain[columns] - np.log(bins)
    for one in np.argsort(-gains)[:8]:
        if gains[one] > 0 and high[one] > low[one]:
            power = spectrum(np.array([one]))[0]
            cycles = np.argpartition(-power, _PEAKS)[:_PEAKS].clip(_FEWEST_CYCLES)
            values = sample[:, columns[[one]]]
            periods = np.array([_sharpened(values, evidence, count, reach[one]) for count in cycles])
            source, same = Source(np.asarray, periods), np.full(_PEAKS, columns[one])
            yield from _confirmed(source, sample, evidence, plain, same, periods, bins.sum())


def spread_over(columns: Array) -> Array:
    """As many of them as a head can afford."""
    return np.sort(np.random.default_rng(0).permutation(columns)[:MOST_SHARED])


def _sharpened(values: Array, evidence: Evidence, cycles: float, reach: float) -> float:
    for width in (0.8, 0.1, 0.01):
        tried = cycles + np.linspace(-width, width, 17)
        cycles = tried[evidence.of(*_circle(_turns(values, reach / tried))).argmax()]
    return reach / cycles


def _confirmed(
    source: Source, sample: Array, evidence: Evidence, plain: Array, columns: Array, periods: Array, tried: int
) -> Iterator[Found]:
    gains = evidence.of(*_circle(_turns(source.numbers(sample[:, columns]), periods))) - plain[columns] - np.log(tried)
    for one in np.flatnonzero(gains > 0):
        yield float(gains[one]), source.reading(sample, columns[[one]], periods[[one]], circle=True)


def _turns(numbers: Array, periods: Array) -> Array:
    turns = numbers / periods.astype(np.float64)
    return np.asarray(turns - np.floor(turns), np.float32)


def _circle(turns: Array) -> tuple[Array, Array]:
    """Turned a little, so that neither is mere rounding error where the period is two levels."""
    angles = np.float32(2 * np.pi) * turns + np.float32(0.7)
    return np.cos(angles), np.sin(angles)
