"""Readings that are the XOR of some bits, or the product of some signs, none of which tells alone."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from privplat.core.interface.sources import Array
from privplat.toolkit.digits.evidence import FFT_CONTRASTS, Numbers, standardised
from privplat.toolkit.digits.lattices import Lattice
from privplat.toolkit.digits.periods import Found, Reading

MOST_BITS, MOST_FOR_TRIPLES = 2048, 128
_HELD_ROWS, _SPARE_ROWS = 96, 16

Bits = Callable[[Array, Array], Array]
"""Flat rows [n, D], and the numbers of some bits [B] -> booleans [n, B]."""


def of_low_bits(sample: Array, lattice: Lattice, evidence: Numbers) -> Iterator[Found]:
    """A column with no lattice gives its mantissa's."""

    def integers(rows: Array, columns: Array) -> Array:
        own = lattice.at(columns)
        return np.where(np.isnan(own.step), rows[:, columns].view(np.int32), own.codes(rows[:, columns]))

    everything = np.arange(sample.shape[1])
    first = integers(sample[:64], everything)
    varying = np.bitwise_or.reduce(first ^ first[0], axis=0)[:, None] >> np.arange(24) & 1
    columns, places = np.nonzero(varying)
    lowest = np.argsort(varying.cumsum(axis=1)[columns, places], kind="stable")[:MOST_BITS]
    columns, places = columns[lowest], places[lowest]

    def bits(rows: Array, some: Array) -> Array:
        return np.asarray(integers(rows, columns[some]) >> places[some] & 1, bool)

    return _parities(sample, bits, len(columns), evidence)


def of_signs(sample: Array, evidence: Numbers) -> Iterator[Found]:
    """A column that keeps to one side of 0 is cut at its median."""
    cuts = np.where((sample.min(axis=0) < 0) & (sample.max(axis=0) > 0), 0, np.median(sample, axis=0))
    return _parities(sample, lambda rows, some: rows[:, some] > cuts[some], min(len(cuts), MOST_BITS), evidence)


def telling_pairs(features: Array, evidence: Numbers, count: int = 8, times: Array | int = 1) -> Array:
    """[count, 2]: the standardised columns whose product, `times` a further column, goes most with the target."""
    contrasts = evidence.contrasts(len(features)).T[:FFT_CONTRASTS] * times
    merits = np.triu(sum(np.square((features.T * one) @ features) for one in contrasts) + 1, 1).ravel()
    best = torch.from_numpy(merits).topk(min(count, len(merits)))[1].numpy()
    return np.column_stack(np.divmod(best[merits[best] > 0], features.shape[1]))


def _parities(sample: Array, bits: Bits, count: int, evidence: Numbers) -> Iterator[Found]:
    """Of any two bits, of any three of the first, or an exact one of as many as the rows can determine."""

    def parity(some: Array) -> Reading:
        return lambda rows: (bits(rows, some).sum(axis=1, keepdims=True) % 2).astype(np.float32)

    if count < 2:
        return
    own = bits(sample, np.arange(count))
    signs = standardised(own.astype(np.float32))
    alone, few = evidence.of(signs), np.asfortranarray(signs[:, :MOST_FOR_TRIPLES])
    tried = [(pair, count**2) for pair in telling_pairs(signs, evidence)]
    for last in range(2, few.shape[1]):
        pairs = telling_pairs(few[:, :last], evidence, 1, few[:, last])
        tried += [(np.append(pair, last), 3 * few.shape[1] ** 3) for pair in pairs]
    merits = evidence.of(np.column_stack([own[:, some].sum(axis=1) % 2 for some, _ in tried]).astype(np.float32))
    for (some, rivals), merit in zip(tried, merits, strict=True):
        yield float(merit - alone[some].sum() - np.log(rivals)), parity(some)
    held = min(_HELD_ROWS, len(sample) // 3)
    unknowns = own[held:, : max(1, len(sample) - held - _SPARE_ROWS)]
    if len(some := _eliminated(unknowns, evidence.contrasts(len(sample))[held:, 0] > 0)) > 2:
        yield float(evidence.of(parity(some)(sample[:held]))[0] - alone[some].max() - 5), parity(some)


def _eliminated(bits: Array, wanted: Array) -> Array:
    """The columns whose XOR is `wanted` or its opposite, by Gaussian elimination. It is empty if there are none."""
    basis: dict[int, tuple[int, int]] = {}
    for place, column in enumerate([*bits.T, wanted]):
        rest, used = int.from_bytes(np.packbits(column ^ column[0]).tobytes()), 1 << place
        while known := basis.get(rest.bit_length()):
            rest, used = rest ^ known[0], used ^ known[1]
        if rest:
            basis[rest.bit_length()] = rest, used
    return np.flatnonzero([not rest and used >> place & 1 for place in range(bits.shape[1])])
