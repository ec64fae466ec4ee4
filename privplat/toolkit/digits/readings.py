"""Learns how a release must be read for it to tell most."""

from collections.abc import Iterator

import numpy as np

from privplat.core.interface.data import Rows
from privplat.core.interface.sources import Array
from privplat.errors import NotApplicable
from privplat.toolkit.digits.evidence import Evidence, Numbers
from privplat.toolkit.digits.lattices import Lattice, rough_step
from privplat.toolkit.digits.magnitudes import sizes_and_signs
from privplat.toolkit.digits.parities import of_low_bits, of_signs
from privplat.toolkit.digits.periods import Found, Reading, Source, searched_periods, spread_over, tried_periods
from privplat.toolkit.digits.recodings import quantiles, unkeyed, unordered, untabled
from privplat.toolkit.digits.spectra import spectrum

MOST_READINGS, MOST_BLOCKS, MOST_FEATURES = 64, 6, 5000
_NARROW = 3
_MOST_ROWS, _MOST_VALUES = 2000, 2**25
_MULTIPLES = np.array([2, 3, 4, 5, 7, 8, 10, 16, 32, 64, 100, 128, 256, 1000])[:, None]
"""Of a lattice's step."""
_PIXEL_MULTIPLES = np.array([2, 3, 4, 5, 7, 8, 10, 16])[:, None]
_ROUND_PERIODS = np.concatenate([2.0 ** np.arange(-40, 40), np.outer([1, 2], 10.0 ** np.arange(-12, 13)).ravel()])


class Readings:
    """The readings that tell significantly more than the values as they are. With none it raises `NotApplicable`.

    `order` lists the rows of the release that `evidence` is about. Of a wide release, only the first are looked at.
    """

    def __init__(self, release: Rows, order: Array, evidence: Evidence) -> None:
        rows = order[: min(_MOST_ROWS, max(128, _MOST_VALUES // int(np.prod(release.shape[1:]))))]
        sample = release[rows].flatten(1).cpu().numpy()
        if len(sample) < 8:
            raise NotApplicable
        shape = release.shape[1:]
        search = _of_vectors(sample, evidence) if release.kind == "vectors" else _of_pixels(sample, shape, evidence)
        found = sorted((one for one in search if one[0] > 0), key=lambda one: -one[0])
        if not found:
            raise NotApplicable
        self._chosen: list[Reading] = []
        self.blocks: list[Array] = []
        """The features of each of the best readings that give many."""
        count = 0
        for _, read in found:
            columns = count + np.arange(read(sample[:1]).shape[1])
            wide = len(columns) > _NARROW
            room = len(self.blocks) < MOST_BLOCKS and count < MOST_FEATURES
            if room if wide else len(self._chosen) < MOST_READINGS:
                self._chosen.append(read)
                self.blocks += [columns] * wide
                count += len(columns)

    def __call__(self, release: Rows) -> Array:
        batches = (batch.flatten(1).cpu().numpy() for batch in release.batches())
        return np.vstack([np.hstack([read(rows) for read in self._chosen], dtype=np.float32) for rows in batches])


def _of_vectors(sample: Array, evidence: Evidence) -> Iterator[Found]:
    sample = sample[: max(256, 2**22 // sample.shape[1])]
    plain, lattice = evidence.plain(sample), Lattice.of(sample)
    ranges = np.ptp(sample.astype(np.float64), axis=0)
    # Trees read a column of a few levels as it is.
    varied = ranges > np.nan_to_num(3.5 * lattice.step)
    step, shared = rough_step(sample), Lattice.shared(sample)
    everywhere = np.concatenate([np.unique(_ROUND_PERIODS), [step], step * _MULTIPLES[:, 0]])
    periods = np.vstack([np.outer(everywhere, np.ones(len(ranges))), _MULTIPLES * lattice.step])
    finest = np.fmax(1.5 * lattice.step, np.median(np.abs(sample), axis=0) * 2.0**-23)
    periods[~((periods > finest) & (periods < ranges / 1.4) & varied)] = np.nan
    yield from tried_periods(Source(np.asarray, periods[~np.isnan(periods).all(axis=1)]), sample, evidence, plain)

    used = np.bitwise_or.reduce(_mantissas(sample), axis=0)
    periods = 2.0 ** np.arange(1, 22)[:, None]
    periods = np.where((used % periods > 0) & varied, periods, np.nan)
    yield from tried_periods(Source(_mantissas, periods), sample, evidence, plain)
    if varied.any():
        yield from searched_periods(sample, evidence, plain, np.flatnonzero(varied))
    if isinstance(evidence, Numbers):
        yield from of_low_bits(sample, lattice, evidence)
        yield from of_signs(sample, evidence)
        gains = evidence.neighbours(sample) - plain - np.log(20 * len(plain))
        for column in np.argsort(-gains)[:8]:
            yield float(gains[column]), lambda rows, column=column: rows[:, [column]]  # type: ignore[misc]
    yield from unkeyed(
        sample, Lattice(sample.min(axis=0), lattice.step) if np.isnan(shared.step[0]) else shared, evidence
    )
    yield from untabled(sample, evidence)
    yield from sizes_and_signs(sample, evidence, plain)
    for read in (unordered(shared, sample, channels=1), lambda rows: quantiles(np.abs(rows))):
        yield _by_best_feature(read, sample, evidence, plain)


def _of_pixels(sample: Array, shape: tuple[int, ...], evidence: Evidence) -> Iterator[Found]:
    """No other attacker looks at single pixels, so a short period need not beat its pixel's value."""
    levels = 255 if np.abs(sample[:4] * 255 - np.rint(sample[:4] * 255)).max() < 1e-3 else 65535
    lattice, width = Lattice(np.zeros(1), np.array([1 / levels])), sample.shape[1]
    source = Source(lambda values: np.rint(values * levels), np.tile(_PIXEL_MULTIPLES.astype(float), width))
    yield from tried_periods(source, sample, evidence, np.zeros(width))
    if isinstance(evidence, Numbers):
        yield from of_low_bits(sample, lattice, evidence)
    yield from unkeyed(sample, lattice, evidence)
    yield from untabled(sample, evidence)
    plain = evidence.plain(sample[:, spread_over(np.arange(width))])
    yield _by_best_feature(unordered(lattice, sample, channels=shape[0]), sample, evidence, plain)
    yield spectrum(sample, shape, evidence)


def _by_best_feature(read: Reading, sample: Array, evidence: Evidence, plain: Array) -> Found:
    merits = evidence.plain(read(sample))
    return float(merits.max() - plain.max() - np.log(len(merits))), read


def _mantissas(values: Array) -> Array:
    return values.view(np.int32) & 2**23 - 1
