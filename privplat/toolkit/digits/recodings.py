"""Readings of integer codes: with a key or a table undone, and counted whatever their place."""

from collections.abc import Iterator

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.digits.evidence import Evidence, histograms, standardised
from privplat.toolkit.digits.lattices import Lattice
from privplat.toolkit.digits.periods import Found, Reading, spread_over

MOST_LEVELS = 1024
_KEY_BITS, _QUANTILES, _REFINED_COLUMNS = 8, 256, 256


def unkeyed(sample: Array, lattice: Lattice, evidence: Evidence) -> Iterator[Found]:
    """Undoes an XOR or a modular sum with a key for each coordinate. The right key leaves the codes least spread."""
    columns = spread_over(np.arange(sample.shape[1]))
    lattice = lattice.at(columns)
    codes = lattice.codes(sample[:, columns])
    width = int(np.ptp(codes)).bit_length()
    if width < 3:
        return
    dropped, levels = max(0, width - _KEY_BITS), np.arange(2 ** min(width, _KEY_BITS))
    # Codes that fill their range, but not from 0, had a zero point subtracted.
    origin = codes.min() if np.ptp(codes) > 0.95 * 2**width and (codes >> width).any() else 0

    def top_bits(rows: Array) -> Array:
        return np.asarray((lattice.codes(rows[:, columns]) - origin >> dropped) % len(levels))

    shares = histograms(top_bits(sample), len(levels), np.full(len(sample), 1 / len(sample)))
    for tables in (levels ^ levels[:, None], (levels + levels[:, None]) % len(levels)):
        tables = (tables - levels.mean()).astype(np.float32)
        variances = shares @ np.square(tables) - np.square(shares @ tables)
        if variances.min(axis=1).sum() < 0.7 * codes.var(axis=0).sum() / 4**dropped:
            read = _looked_up(tables, variances.argmin(axis=1), top_bits)
            yield evidence.gain(read(sample), codes.astype(np.float32)), read


def untabled(sample: Array, evidence: Evidence) -> Iterator[Found]:
    """Undoes one table that all coordinates share, by correspondence analysis of their values."""
    columns = spread_over(np.arange(sample.shape[1]))
    values = sample[:, columns]
    if len(np.unique(values[:16])) > MOST_LEVELS or not 2 < len(levels := np.unique(values)) <= MOST_LEVELS:
        return
    edges = levels[:-1] / 2 + levels[1:] / 2

    def places(rows: Array) -> Array:
        return np.searchsorted(edges, rows[:, columns])

    codes = places(sample)
    counts = histograms(codes, len(levels), np.ones(len(codes))).astype(np.float64)
    totals = counts.sum(axis=0)
    roots = np.sqrt(totals + 0.2 * totals.mean())  # Or chance agreements of rare values would lead.
    centring = np.eye(len(levels)) - totals / totals.sum()
    # The coordinates' own histograms tell the order of the values too, unless they are all alike.
    for form in (evidence.contingency(codes, len(levels)), counts.T @ counts):
        table = np.linalg.eigh(centring.T @ form @ centring / np.outer(roots, roots))[1][:, -1] / roots
        table = _refined(table, codes[:, :_REFINED_COLUMNS])
        both = standardised(np.column_stack([table[codes[:64]].ravel(), values[:64].ravel()]))
        if abs(both.prod(axis=1).mean()) < 0.9:
            read = _looked_up(table[:, None].astype(np.float32), np.zeros(len(columns), int), places)
            # A table that was fitted to noise reaches the edge of a random matrix's spectrum.
            fitted = len(levels) + 2 * np.sqrt(len(levels) * len(columns) * evidence.freedom)
            yield evidence.gain(read(sample), values, fitted), read


def quantiles(rows: Array) -> Array:
    """Each row's sorted values, or as many as a head can afford."""
    return np.sort(rows, axis=1)[:, np.unique(np.linspace(0, rows.shape[1] - 1, _QUANTILES).astype(int))]


def unordered(lattice: Lattice, sample: Array, channels: int) -> Reading:
    """What is left of a row when its values are shuffled: their quantiles, or the counts of their codes and bits."""
    if np.isnan(lattice.step).any():
        return quantiles
    some = lattice.codes(sample[:, spread_over(np.arange(sample.shape[1]))])
    dropped = max(0, int(np.ptp(some)).bit_length() - 8)
    levels, start = np.arange(256), some.min() >> dropped
    bits = levels[:, None] >> np.arange(8) & 1
    remainders = np.hstack([levels[:, None] % modulus == np.arange(modulus) for modulus in (3, 4, 5, 7)])

    def counted(codes: Array) -> Array:
        return np.stack([np.bincount(one, minlength=256) for one in codes.astype(np.uint8).reshape(channels, -1)])

    def read_row(row: Array) -> Array:
        codes = (
            np.rint((row - np.float32(lattice.origin[0])) / np.float32(lattice.step[0]))
            .clip(-(2**30), 2**30)
            .astype(np.int32)
        )
        low = counted(codes)
        high = counted((codes >> dropped) - start) if dropped else np.roll(low, -start, axis=1)
        total = low.sum(axis=0)
        parts = [np.sqrt(total), low @ bits, total @ bits, total @ remainders, high.cumsum(axis=1)[:, 3::4]]
        # The sum of all codes may itself be a check digit.
        checks = [codes.sum(dtype=np.int64) % modulus for modulus in (2, 3, 4, 5, 7, 10, 256)]
        return np.concatenate([*(one.ravel() for one in parts), checks], dtype=np.float32)

    return lambda rows: np.stack([read_row(row) for row in rows])


def _refined(table: Array, codes: Array) -> Array:
    """Where coordinates are correlated, each code becomes the mean of what the other coordinates predict for it."""
    refined, totals = table, np.bincount(codes.ravel(), minlength=len(table)).clip(1)
    for _ in range(6):
        values = standardised(refined[codes])
        correlations = values.T @ values / len(values)
        np.fill_diagonal(correlations, 0)
        refined = np.bincount(codes.ravel(), (values @ correlations).ravel(), len(table)) / totals
    return refined if np.square(correlations).mean() > 2 / len(codes) else table


def _looked_up(tables: Array, keys: Array, codes: Reading) -> Reading:
    return lambda rows: tables[codes(rows), keys]
