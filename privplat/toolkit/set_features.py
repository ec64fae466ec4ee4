"""Describes the set of releases that one pseudonym joins, and each row's place in it."""

from collections.abc import Iterator

import numpy as np

from privplat.core.interface.sources import Array

_ROWS_AT_ONCE, _MOST_COMPARED = 2048, 128


def sets_of(groups: Array) -> Iterator[Array]:
    """Row numbers [P, S], for some people who have S rows each."""
    order, sizes = np.argsort(groups, kind="stable"), np.bincount(groups)[groups]
    for size in np.unique(sizes):
        rows = order[sizes[order] == size].reshape(-1, size)
        yield from np.array_split(rows, min(len(rows), 1 + rows.size // _ROWS_AT_ONCE))


def shape_features(sets: Array) -> Array:
    """[P, S, F] of vectors [P, S, D]: the size, and the distances and cosines within each set."""
    people, size, _ = sets.shape
    sets = sets.astype(np.float64)
    centred = sets - sets.mean(axis=1, keepdims=True)
    lengths, outlying = np.linalg.norm(sets, axis=2), np.linalg.norm(centred, axis=2)
    inner = centred @ centred[:, :_MOST_COMPARED].mT
    scale = outlying[:, :, None] ** 2 + outlying[:, None, :_MOST_COMPARED] ** 2
    squares = np.where(scale - 2 * inner > 1e-12 * scale, scale - 2 * inner, 0)
    units = sets / lengths[:, :, None].clip(1e-30)
    others = ~np.eye(size, min(size, _MOST_COMPARED), dtype=bool) | (size == 1)
    own = [lengths, outlying, outlying.argsort(axis=1).argsort(axis=1) / size]
    for pairs in (np.sqrt(squares), units @ units[:, :_MOST_COMPARED].mT, (squares == 0) * 1.0):
        own += [
            pairs.mean(axis=2, where=others),
            pairs.min(axis=2, where=others, initial=np.inf),
            pairs.max(axis=2, where=others, initial=-np.inf),
        ]
    each = np.stack(own, axis=2)
    # Near 1 where the rows lie on a line.
    flatness = np.square(inner).mean(axis=(1, 2)) / np.square(outlying).mean(axis=1).clip(1e-100) ** 2
    whole = [np.tile([size, size % 2, size % 3], (people, 1)), flatness[:, None], *_summaries(each)]
    return np.concatenate([for_each_row(np.hstack(whole), size), each], axis=2)


def coordinate_features(sets: Array) -> Array:
    """[P, S, 5 D]: each coordinate's mean, spread, least and most, and how far the row is from that mean."""
    summaries = _summaries(sets)
    return np.concatenate([for_each_row(np.hstack(summaries), sets.shape[1]), sets - summaries[0][:, None]], axis=2)


def comovement(sets: Array, pairs: Array) -> Array:
    """[P, 2 K]: the covariance and the correlation within each set, of the coordinates in `pairs` [K, 2]."""
    first, second = (one - one.mean(axis=1, keepdims=True) for one in (sets[:, :, side] for side in pairs.T))
    covariance = (first * second).mean(axis=1)
    return np.hstack([covariance, covariance / (first.std(axis=1) * second.std(axis=1)).clip(1e-12)])


def for_each_row(features: Array, size: int) -> Array:
    return np.repeat(features[:, None], size, axis=1)


def _summaries(sets: Array) -> list[Array]:
    return [sets.mean(axis=1), sets.std(axis=1), sets.min(axis=1), sets.max(axis=1)]
