"""Finding each image's pose where a fixed code hides the picture, and where the pose hides the code."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from privplat.core.interface.data import Array
from privplat.toolkit.decoding.arrays import Stage, flat, sample
from privplat.toolkit.decoding.poses import ORDERS, TURNS, Aligner, Pose, by_shift, by_turn
from privplat.toolkit.decoding.readings import LEVELS, Levels, readings
from privplat.toolkit.decoding.values import key_families

GROUP = [turn._replace(order=order, negated=(sign,) * 3) for order, sign, turn in product(ORDERS, (False, True), TURNS)]
REFERENCES = 8


def previews(release: Array, pictures: Array) -> Iterator[Stage]:
    """Ways to see a picture in a release of as many numbers, none of which needs to know the pose."""
    shape = pictures.shape[1:]
    layouts: list[Stage] = [lambda rows: rows.reshape(-1, *shape)]
    if release.dtype != np.uint8:
        layouts.append(lambda rows: rows.reshape(-1, *shape[1:], 3).transpose(0, 3, 1, 2))
    levels = Levels(release)
    given, counts = levels(release[:64]), _histograms(pictures[:64])
    decoders = [_stretched(reading, release) for reading in readings(release)]
    decoders += [lambda rows, undo=undo: undo(levels(rows)) for undo in (*_table(given, counts), *_key(given, counts))]
    for decode, layout in product(decoders, layouts):
        yield lambda rows, decode=decode, layout=layout: layout(decode(rows))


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
    if np.bincount(trial.argmax(1)).max() < len(some) / 4:
        keys = np.concatenate([part.argmax(1) for part in scores(family, np.arange(levels.shape[1]))])
        yield lambda rows: family[keys, rows]


def poses_by_counts(release: Array, pictures: Array) -> list[Pose] | None:
    """Poses that came before an exact code, relative to the first image's.

    No key, table or permutation changes in how many places two images are equal. So the right poses are those under
    which the originals are equal as often as their releases are.
    """

    def differences(row: int, posed: list[Array]) -> Array:
        """[pose, reference]"""
        wanted = [np.count_nonzero(release[row] == other) for other in release[: len(posed)]]
        options = (np.ascontiguousarray(pose.apply(pictures[row])) for pose in GROUP)
        return np.abs(np.array([[np.count_nonzero(one == other) for other in posed] for one in options]) - wanted)

    beams = [[pictures[0]]]
    for row in range(1, min(REFERENCES, len(pictures))):
        fitting = [(posed, place) for posed in beams for place in np.flatnonzero(~differences(row, posed).any(1))]
        beams = [[*posed, np.ascontiguousarray(GROUP[place].apply(pictures[row]))] for posed, place in fitting[:24]]
        if not beams:
            return None
    return [GROUP[differences(row, beams[0]).sum(1).argmin()] for row in range(len(pictures))]


def registration(shown: Array) -> Stage | None:
    """Undoes poses that came after a code, whose own pattern shows in the mean release. All end in the same pose."""

    def onto(template: Array, align: Aligner, rows: Array) -> Array:
        return np.stack([align(one, template).undo(one) for one in rows])

    def spread(rows: Array) -> float:
        return float(flat(rows).var(0, dtype=np.float32).mean())

    few, best, found = shown[:12], 0.9 * spread(shown[:12]), None
    for align in (by_turn, by_shift):
        if (now := spread(onto(few[0], align, few))) < best:
            best, found = 0.9 * now, align
    if found is None:
        return None
    template = shown[0]
    for _ in range(2):
        template = onto(template, found, shown[:32]).mean(0, dtype=np.float32)
    return lambda rows: flat(onto(template, found, rows.reshape(-1, *template.shape)))
