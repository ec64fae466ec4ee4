"""Rough pictures of a release whose code can be guessed without knowing each image's pose."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from privplat.core.interface.data import Array
from privplat.toolkit.decoding.arrays import Stage, chained, flat, sample
from privplat.toolkit.decoding.readings import LEVELS, Levels, readings
from privplat.toolkit.decoding.values import key_families


def previews(release: Array, pictures: Array) -> Iterator[Stage]:
    """Ways to see a picture in a release of as many numbers, none of which needs to know the pose."""
    shape = pictures.shape[1:]
    layouts: list[Stage] = [lambda rows: rows.reshape(-1, *shape)]
    if release.dtype != np.uint8:
        layouts.append(lambda rows: rows.reshape(-1, *shape[1:], 3).transpose(0, 3, 1, 2))
    levels = Levels(release)
    given, counts = levels(release[:64]), _histograms(pictures[:64])
    decoders = [_stretched(reading, release) for reading in readings(release)]
    decoders += [chained(levels, undo) for undo in (*_table(given, counts), *_key(given, counts))]
    return (chained(decode, layout) for decode, layout in product(decoders, layouts))


def _stretched(reading: Stage, release: Array) -> Stage:
    seen = reading(release[:64, sample(release.shape[1], 4096)])
    low, high = (0.0, 2.0 ** int(seen.max()).bit_length() - 1) if seen.dtype == np.uint8 else (seen.min(), seen.max())
    scale = 255 / max(float(high) - float(low), 1e-30)
    return lambda rows: (reading(rows).astype(np.float32).clip(low, high) - np.float32(low)) * np.float32(scale)


def _histograms(rows: Array) -> Array:
    return np.stack([np.bincount(row, minlength=LEVELS) for row in flat(rows)])


def _table(levels: Array, counts: Array) -> Iterator[Stage]:
    """A shared table: a level stands for the value that is as frequent as it is in each image."""
    seen, known = np.sqrt(_histograms(levels)), np.sqrt(counts)
    table = (np.square(known).sum(0) - 2 * seen.T @ known).argmin(1).astype(np.uint8)
    yield table.__getitem__


def _key(levels: Array, counts: Array) -> Iterator[Stage]:
    """A key: that under which a column's values are likeliest, by the histogram of each image."""
    chances = np.log(counts / counts.sum(1, keepdims=True) + 0.1 / LEVELS).astype(np.float32)

    def scores(family: Array, columns: Array) -> Iterator[Array]:
        tables = chances[:, family.T]
        for part in np.array_split(columns, -(-len(columns) // 512)):
            yield sum(table[row] for table, row in zip(tables, levels[:, part], strict=True))

    some = sample(levels.shape[1], 256)
    families = [family.astype(np.uint8) for family in key_families(LEVELS)[:2]]
    family, trial = max(((one, next(scores(one, some))) for one in families), key=lambda pair: pair[1].max(1).sum())
    # Own keys must gain far more over a shared one than they would by chance, which is a few nats each.
    if trial.max(1).mean() - trial.mean(0).max() > 4 + 0.1 * len(levels):
        keys = np.concatenate([part.argmax(1) for part in scores(family, np.arange(levels.shape[1]))])
        yield lambda rows: family[keys, rows]
