"""Readings of integer codes: with a key or a table undone, as parities of bits, and counted whatever their place."""

from collections.abc import Iterator

import numpy as np

from privplat.core.interface.data import Array
from privplat.toolkit.digits.evidence import FFT_CONTRASTS, Evidence, Numbers, histograms, standardised, surprise
from privplat.toolkit.digits.lattices import Lattice
from privplat.toolkit.digits.periods import Found, Reading, spread_over

MOST_LEVELS, MOST_BITS = 1024, 2048
_KEY_BITS, _QUANTILES, _REFINED_COLUMNS = 8, 64, 256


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
            yield _gain_over(read(sample), codes.astype(np.float32), evidence), read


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
            yield _gain_over(read(sample), values, evidence, fitted), read


def paired_bits(sample: Array, lattice: Lattice, evidence: Numbers) -> Iterator[Found]:
    """The XOR of any two of the lowest bits, or an exact one of more. A column with no lattice gives its mantissa's."""

    def integers(rows: Array, columns: Array) -> Array:
        own = lattice.at(columns)
        return np.where(np.isnan(own.step), rows[:, columns].view(np.int32), own.codes(rows[:, columns]))

    everything = np.arange(sample.shape[1])
    first = integers(sample[:64], everything)
    varying = np.bitwise_or.reduce(first ^ first[0], axis=0)[:, None] >> np.arange(24) & 1
    columns, places = np.nonzero(varying)
    lowest = np.argsort(varying.cumsum(axis=1)[columns, places], kind="stable")[:MOST_BITS]
    columns, places = columns[lowest], places[lowest]

    def signs(rows: Array, some: Array) -> Array:
        return np.asarray(1 - 2 * (integers(rows, columns[some]) >> places[some] & 1), np.float32)

    def product(pair: Array) -> Reading:
        return lambda rows: signs(rows, pair).prod(axis=1, keepdims=True)

    if len(columns) > 1:
        bits = signs(sample, np.arange(len(columns)))
        alone = evidence.of(bits)
        for pair in telling_pairs(standardised(bits), evidence):
            gain = evidence.of(product(pair)(sample))[0] - alone[pair].sum() - 2 * np.log(len(columns))
            yield float(gain), product(pair)
        held = len(sample) // 3
        unknowns = bits[held:, : max(1, len(sample) - held - 16)] < 0
        if len(some := _parity(unknowns, evidence.contrasts(len(sample))[held:, 0] > 0)) > 2:
            yield float(evidence.of(product(some)(sample[:held]))[0] - alone[some].max() - 5), product(some)


def _parity(bits: Array, wanted: Array) -> Array:
    """The columns whose XOR is `wanted` or its opposite, by Gaussian elimination. It is empty if there are none."""
    basis: dict[int, tuple[int, int]] = {}
    for place, column in enumerate([*bits.T, wanted]):
        rest, used = int.from_bytes(np.packbits(column ^ column[0]).tobytes()), 1 << place
        while known := basis.get(rest.bit_length()):
            rest, used = rest ^ known[0], used ^ known[1]
        if rest:
            basis[rest.bit_length()] = rest, used
    return np.flatnonzero([not rest and used >> place & 1 for place in range(bits.shape[1])])


def telling_pairs(features: Array, evidence: Numbers, count: int = 8) -> Array:
    """[count, 2]: the standardised columns whose product goes most with the target."""
    contrasts = evidence.contrasts(len(features)).T[:FFT_CONTRASTS]
    merits = np.triu(sum(np.square((features.T * one) @ features) for one in contrasts) + 1, 1).ravel()
    best = np.argpartition(-merits, min(count, len(merits) - 1))[:count]
    return np.column_stack(np.divmod(best[merits[best] > 0], features.shape[1]))


def unordered(lattice: Lattice, sample: Array, channels: int) -> Reading:
    """What is left of a row when its values are shuffled: their quantiles, or the counts of their codes and bits."""
    if np.isnan(lattice.step).any():
        ranks = np.unique(np.linspace(0, sample.shape[1] - 1, 4 * _QUANTILES).astype(int))
        return lambda rows: np.sort(rows, axis=1)[:, ranks]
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


def _gain_over(features: Array, plain: Array, evidence: Evidence, fitted: float = 0) -> float:
    """Of all columns together. What was `fitted` to the same rows is taken off."""
    freedom = evidence.freedom * features.shape[1]
    excess = evidence.chi_square(features).sum() - max(fitted, evidence.chi_square(plain).sum() - freedom)
    return float(surprise(excess, freedom)) - 2
