"""Ways to read one number of a release: as it is, or only its low bits, low digits or fractional part."""

from dataclasses import dataclass

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import Stage, sample

LEVELS = 256
_PERIODS = [*(2.0**power for power in range(-16, 21)), *(10.0**power for power in range(-4, 7) if power)]


@dataclass(frozen=True)
class Remainder:
    """What is left of `number(values)` after dividing by `period`."""

    number: Stage
    period: float

    def __call__(self, values: Array) -> Array:
        # A decimal fraction is stored inexactly, and one that should leave 0 must not leave nearly all.
        slack = self.period / (4 * LEVELS) if self.period < 1 and np.log2(self.period) % 1 else 0
        numbers = self.number(values).astype(np.float64) + slack
        return (numbers - np.floor(numbers / self.period) * self.period).astype(np.float32)


def as_it_is(values: Array) -> Array:
    return values


def readings(release: Array) -> list[Stage]:
    """The readings that could tell something of a release [N, D]. The first leaves it as it is."""
    if release.dtype == np.uint8:
        return [as_it_is, *(_low_bits(bits) for bits in range(1, 8))]
    seen = np.unique(release[:64, sample(release.shape[1], 1024)]).astype(np.float64)
    if len(seen) < 3:
        return [as_it_is]
    step, span = np.diff(seen).min(), seen[-1] - seen[0]
    numbers: list[Stage] = [as_it_is, np.abs] if seen[0] < 0 else [as_it_is]
    found = [Remainder(number, period) for number in numbers for period in _PERIODS if step < period < span]
    found += [Remainder(lambda values: values.view(np.int32), 2**bits) for bits in range(1, 17)]
    if span < step * 2**16:  # Whole numbers, perhaps scaled and offset.
        step = span / round(span / np.median(np.diff(seen)))
        found += [Remainder(lambda values: np.rint((values - seen[0]) / step), 2**bits) for bits in range(1, 9)]
    return [as_it_is, *found]


def _low_bits(bits: int) -> Stage:
    return lambda values: values & (2**bits - 1)


def bytes_of(release: Array) -> Stage | None:
    """Splits whole numbers into their bytes, of which float32 holds three. They may have been scaled to 0..1."""
    if release.dtype == np.uint8:
        return as_it_is
    seen = release[:64, sample(release.shape[1], 1024)].astype(np.float64)
    scale = next(
        (one for one in (1, 255, 2**16 - 1, 2**16) if np.abs(seen * one - np.rint(seen * one)).max() < 0.01), 0
    )
    shifts = [shift for shift in (16, 8, 0) if np.abs(seen).max() * scale >= 2**shift]

    def split(row: Array) -> Array:
        whole = np.rint(row.clip(-(2**24) / scale, 2**24 / scale) * scale).astype(np.int32)
        return np.hstack([(whole >> shift).astype(np.uint8) for shift in shifts])

    return (lambda rows: np.stack([split(row) for row in rows])) if shifts else None


class Levels:
    """Numbers as bytes, which index a table: by rank if few of them occur, and otherwise in even steps."""

    def __init__(self, values: Array) -> None:
        seen = np.unique(values[:256, sample(values.shape[1], 1024)]).astype(np.float64)
        if values.dtype == np.uint8:
            seen = np.arange(2 ** int(seen[-1]).bit_length(), dtype=np.float64)
        elif len(seen) > LEVELS:
            seen = np.linspace(seen[0], seen[-1], LEVELS)
        self.count, self._edges = len(seen), (seen[1:] + seen[:-1]) / 2

    def __call__(self, values: Array) -> Array:
        if values.dtype == np.uint8:
            return np.minimum(values, self.count - 1)
        return np.stack([np.searchsorted(self._edges, row).astype(np.uint8) for row in values])
