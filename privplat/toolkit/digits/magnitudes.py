"""Readings of sizes and signs apart. In logarithms, a product or a ratio of coordinates is a sum."""

from collections.abc import Iterator

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.digits.evidence import Evidence
from privplat.toolkit.digits.periods import Found, Reading, spread_over

MOST_FACTORS = 4


def sizes_and_signs(sample: Array, evidence: Evidence, plain: Array) -> Iterator[Found]:
    """Those of all coordinates, and those of the products in which large factors cancel."""
    columns = spread_over(np.arange(sample.shape[1]))
    values = sample[:, columns]
    # Zeros would be outliers.
    least = np.abs(values).min(axis=0, where=values != 0, initial=np.abs(values).max() or 1)

    def logs(some: Array) -> Array:
        return np.asarray(np.log(np.maximum(np.abs(some), least)))

    def of_all(form: Reading) -> Found:
        return evidence.gain(form(values), values) - 2, lambda rows: form(rows[:, columns])

    def product(powers: Array) -> Reading:
        factors = np.flatnonzero(powers)

        def read(rows: Array) -> Array:
            some = rows[:, columns[factors]]
            size = np.log(np.maximum(np.abs(some), least[factors] / 1e3, dtype=float) + 1e-45) @ powers[factors]
            sign = np.sign(some).prod(axis=1)
            return np.column_stack([size, sign, sign * np.logaddexp(0, size)])

        return read

    yield max(of_all(np.abs), of_all(logs), key=lambda one: one[0])
    yield of_all(np.sign)
    for powers in (products := _cancelling(logs(values))):
        read = product(powers)
        gain = evidence.plain(read(sample)).max() - plain[columns[powers != 0]].max() - np.log(200 * len(products))
        yield float(gain), read


def _cancelling(logs: Array) -> Array:
    """[P, D] whole powers. Each column is multiplied or divided by those others that steady it, the best one first."""
    centred = logs - logs.mean(axis=0)
    covariance = centred.T @ centred
    spreads, powers, overlaps = covariance.diagonal(), np.eye(len(covariance), dtype=np.int8), covariance.copy()
    rows = np.arange(len(powers))
    for _ in range(MOST_FACTORS - 1):
        savings = 2 * np.abs(overlaps) - spreads
        savings[np.arange(len(rows)), rows] = 0
        others = savings.argmax(axis=1)
        helped = np.flatnonzero(savings.max(axis=1) > 0)
        signs = np.sign(overlaps[helped, others[helped]])
        rows, others = rows[helped], others[helped]
        powers[rows, others] -= signs.astype(np.int8)
        overlaps = overlaps[helped] - signs[:, None] * covariance[others]
    return powers[np.count_nonzero(powers, axis=1) > 1]
