"""Rough pictures of a release whose code can be guessed without knowing each image's pose."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import Stage, chained, flat, of_each_channel, sample
from privplat.toolkit.decoding.readings import LEVELS, Levels, readings
from privplat.toolkit.decoding.values import key_families


def previews(release: Array, pictures: Array) -> Iterator[Stage]:
    """Ways to see a picture in a release of as many numbers, none of which needs to know the pose."""
    shape = pictures.shape[1:]
    layouts: list[Stage] = [lambda rows: rows.reshape(-1, *shape)]
    if release.dtype != np.uint8:
        layouts.append(lambda rows: rows.reshape(-1, *shape[1:], 3).transpose(0, 3, 1, 2))
    levels = Levels(release)
    given, own = levels(release[:64]), pictures[:64]
    decoders = [_stretched(reading, release) for reading in readings(release)]
    decoders += [chained(levels, undo) for undo in (_table(given, own), *_key(given, own))]
    return (chained(decode, layout) for decode, layout in product(decoders, layouts))


def _stretched(reading: Stage, release: Array) -> Stage:
    seen = reading(release[:64, sample(release.shape[1], 4096)])
    low, high = (0.0, 2.0 ** int(seen.max()).bit_length() - 1) if seen.dtype == np.uint8 else (seen.min(), seen.max())
    scale = 255 / max(float(high) - float(low), 1e-30)
    return lambda rows: (reading(rows).astype(np.float32).clip(low, high) - np.float32(low)) * np.float32(scale)


def _histograms(rows: Array) -> Array:
    return np.stack([np.bincount(row, minlength=LEVELS) for row in flat(rows)])


def _table(levels: Array, pictures: Array) -> Stage:
    """A shared table: a level stands for the value that is as frequent as it is in each image."""
    seen, known = np.sqrt(_histograms(levels)), np.sqrt(_histograms(pictures))
    table = (np.square(known).sum(0) - 2 * seen.T @ known).argmin(1).astype(np.uint8)
    return table.__getitem__


def _key(levels: Array, pictures: Array) -> Iterator[Stage]:
    """A key: that under which a column's values are likeliest, by each image's histogram of that channel."""
    if np.abs(np.diff(levels[:4].astype(np.int16))).mean() < 3:  # A key would leave it rough.
        return
    shares = np.stack([_histograms(pictures[:, channel]) for channel in range(3)]) / pictures[0, 0].size
    # The channels may have changed places.
    chances = np.log(0.8 * shares + 0.2 * shares.mean(0) + 0.1 / LEVELS).astype(np.float32)

    def scores(family: Array, columns: Array) -> Iterator[Array]:
        """[column, key], in blocks. There are as many columns of each channel."""
        for own, third in zip(chances, np.split(columns, 3), strict=True):
            tables = own[:, family.T]
            for part in np.array_split(third, -(-len(third) // 512)):
                yield reduce(np.add, (table[row] for table, row in zip(tables, levels[:, part], strict=True)))

    some, families = of_each_channel(pictures, 96), [one.astype(np.uint8) for one in key_families(LEVELS)[:2]]
    trials = [(family, np.vstack(list(scores(family, some)))) for family in families]
    family, trial = max(trials, key=lambda pair: pair[1].max(1).sum())
    # Own keys must gain far more over a shared one than they would by chance, which is a few nats each.
    if trial.max(1).mean() - trial.mean(0).max() > 4 + 0.1 * len(levels):
        keys = np.concatenate([part.argmax(1) for part in scores(family, np.arange(levels.shape[1]))])
        yield lambda rows: family[keys, rows]
