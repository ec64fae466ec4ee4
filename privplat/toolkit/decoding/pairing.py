"""Which column of a release holds each pixel. A pairing maps pixels' indices to columns' indices."""

from itertools import permutations

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import Stage, flat, unit

ROWS = 96
"""How many rows are compared. Pairing all pixels by correlation takes time in proportion."""


def layouts(shape: tuple[int, ...]) -> list[Array]:
    """The usual orders of a picture's numbers: channels first or last, in any order, turned or mirrored."""
    count = int(np.prod(shape))
    first = np.arange(count, dtype=np.int32).reshape(shape)
    last = first.reshape(*shape[1:], shape[0]).transpose(2, 0, 1)
    turned = [np.rot90(one, turns, (1, 2)) for one in (first, first[..., ::-1]) for turns in range(4)]
    return [one[list(order)].ravel() for one in (*turned, last) for order in permutations(range(shape[0]))]


def by_correlation(values: Array, pictures: Array) -> Stage:
    """Each pixel takes the column that follows it most closely, with either sign."""
    columns, pixels = unit(values[:ROWS]), flat(pictures[:ROWS])

    def best(part: Array) -> Array:
        wanted, found, peaks = unit(pixels[:, part]).T.copy(), [], []
        for start in range(0, columns.shape[1], 2048):  # In blocks that stay in the processor's cache.
            likeness = wanted @ columns[:, start : start + 2048]
            found.append(start + (place := np.abs(likeness, out=likeness).argmax(1)))
            peaks.append(likeness[np.arange(len(part)), place])
        return np.take_along_axis(np.stack(found), np.argmax(peaks, 0)[None], 0)[0]

    return lambda wanted: np.concatenate([best(wanted[start : start + 256]) for start in range(0, len(wanted), 256)])


def by_pattern(values: Array, pictures: Array) -> Stage:
    """Each pixel takes the column that is equal in the same rows as it is, which no key or table changes.

    Pixels that have no such column, or several that could be so by chance, are paired by correlation.
    """
    own = flat(pictures[:ROWS])
    columns, pixels = _patterns(values[:ROWS]), _patterns(own)
    order = np.argsort(columns)
    first, last = (np.searchsorted(columns[order], pixels, side) for side in ("left", "right"))
    sources, ties = order[np.minimum(first, len(order) - 1)], (np.diff(np.sort(own, 0), axis=0) == 0).sum(0)
    # A pixel that never changes needs no column, and there may be very many of them.
    unsure = ((last == first) & (ties < len(own) - 1)) | ((last > first + 1) & (ties < 5))
    free = np.setdiff1d(order, sources[last - first == 1])

    def pair(wanted: Array) -> Array:
        found = sources[wanted]
        if len(free) and (rest := unsure[wanted]).any():
            found[rest] = free[by_correlation(values[:ROWS, free], pictures)(wanted[rest])]
        return found

    return pair


def _patterns(values: Array) -> Array:
    """For each column, a hash of which rows are equal in it."""
    weights = np.random.default_rng(0).integers(2**56, size=len(values) ** 2)

    def hashed(part: Array) -> Array:
        order = np.argsort(part, axis=1, kind="stable")
        ranked = np.take_along_axis(part, order, 1)
        return (weights[order[:, 1:] * len(values) + order[:, :-1]] * (ranked[:, 1:] == ranked[:, :-1])).sum(1)

    starts = range(0, values.shape[1], 1024)
    return np.concatenate([hashed(values[:, start : start + 1024].T.copy()) for start in starts])
