"""How a pixel follows from the number that holds it. Each map is fitted to `values` and `pixels`, both [N, D]."""

from collections.abc import Callable, Iterator

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import Stage, sample
from privplat.toolkit.decoding.readings import LEVELS, Levels

Operation = Callable[[Array, Array], Array]
OPERATIONS: list[tuple[Operation, Operation]] = [(np.bitwise_xor, np.bitwise_xor), (np.add, np.subtract)]
"""Ways to apply a key, each with its inverse."""


def affine(values: Array, pixels: Array, rising: bool = False) -> Stage:
    """A straight line for each pixel. `rising` allows no falling one."""
    centre, mean = values.mean(0, dtype=np.float64), pixels.mean(0, dtype=np.float32)
    cross, energy = np.zeros((2, len(mean)))
    for given, true in zip(values, pixels, strict=True):
        cross += (centred := given - centre) * (true - mean)
        energy += centred**2
    slope = (cross.clip(min=0) if rising else cross) / np.where(energy > 0, energy, 1)
    return lambda values: np.stack([(mean + slope * (row - centre)).clip(0, 255).astype(np.float32) for row in values])


def shared_table(values: Array, pixels: Array) -> Stage:
    """One table for each channel, that is, for each third of the pixels."""
    levels = Levels(values)
    thirds = zip(np.array_split(values, 3, 1), np.array_split(pixels, 3, 1), strict=True)
    tables = []
    for given, true in thirds:
        some = sample(given.shape[1], 4096)
        tables.append(_means(levels(given[:, some]), true[:, some]))
    return lambda values: np.hstack(
        [t[part] for t, part in zip(tables, np.array_split(levels(values), 3, 1), strict=True)]
    )


def own_tables(values: Array, pixels: Array) -> Stage:
    """A table for each pixel. It gives NaN for a value that it has not seen."""
    levels = Levels(values)
    with np.errstate(invalid="ignore"):
        tables = np.concatenate(
            [(sums / counts).astype(np.float16) for counts, sums in _tallies(levels(values), pixels)]
        )
    return lambda values: tables[np.arange(len(tables)), levels(values)].astype(np.float32)


def keyed(values: Array, pixels: Array) -> Stage:
    """Each pixel takes one table from a family that has a table for each key."""
    levels = Levels(values)
    given, some = levels(values), sample(values.shape[1], 2048)
    few = list(_tallies(given[:, some[:256]], pixels[:, some[:256]]))
    families = [*key_families(levels.count), *_families_with_a_table(given[:, some], pixels[:, some])]
    family = min(families, key=lambda family: sum(_costs(family, *one).min(1).sum() for one in few))
    keys = np.concatenate([_costs(family, *one).argmin(1) for one in _tallies(given, pixels)])
    return lambda values: family[keys, levels(values)]


def key_families(count: int) -> list[Array]:
    """Tables [key, level] that undo an XOR, an addition or a subtraction, modulo the number of levels."""
    level, key = np.arange(LEVELS), np.arange(count)[:, None]
    undone = (level ^ key, level - key, key - level)
    return [((one % count + 0.5) * LEVELS / count - 0.5).astype(np.float32) for one in undone]


def _families_with_a_table(levels: Array, pixels: Array) -> Iterator[Array]:
    """For a key that follows one unknown table, or comes before it. They hold NaN where the table is unknown."""
    level, key = np.arange(LEVELS, dtype=np.uint8), np.arange(LEVELS, dtype=np.uint8)[:, None]
    for apply, undo in OPERATIONS:
        plain, unkeyed = _without_key(pixels, levels, undo)
        table, seen = _commonest(unkeyed, plain)
        yield np.where(seen, table, np.float32("nan"))[undo(level, key)]
        table, seen = _commonest(*_without_key(levels, pixels, undo))
        yield np.where(seen, apply(table, key), np.float32("nan"))


def _without_key(plain: Array, keyed: Array, undo: Operation) -> tuple[Array, Array]:
    """Where `plain` has its commonest value, `keyed` shows its column's key but for a constant. Takes that off."""
    lively = (spread := np.ptp(plain, axis=0)) >= np.median(spread)
    anchors = plain == np.bincount(plain[:, lively].ravel()).argmax()
    columns = np.flatnonzero(anchors.any(0))
    return plain[:, columns], undo(keyed[:, columns], keyed[anchors.argmax(0)[columns], columns])


def _commonest(inputs: Array, outputs: Array) -> tuple[Array, Array]:
    """For each byte, its commonest output, and whether it has any."""
    cells = (inputs.astype(np.int64) * LEVELS + outputs).ravel()
    counts = np.bincount(cells, minlength=LEVELS**2).reshape(LEVELS, LEVELS)
    return counts.argmax(1).astype(np.uint8), counts.sum(1) > 0


def _means(levels: Array, pixels: Array) -> Array:
    counts, sums = np.bincount(levels.ravel()), np.bincount(levels.ravel(), pixels.ravel())
    seen = np.flatnonzero(counts)
    return np.interp(np.arange(LEVELS), seen, sums[seen] / counts[seen]).astype(np.float32)


def _tallies(levels: Array, pixels: Array) -> Iterator[tuple[Array, Array]]:
    """For blocks of columns: how often each level occurs [columns, level], and the sum of its pixels."""
    for start in range(0, levels.shape[1], 512):
        part, true = levels[:, start : start + 512], pixels[:, start : start + 512]
        cells, size = (part + LEVELS * np.arange(part.shape[1])).ravel(), LEVELS * part.shape[1]
        counts, sums = np.bincount(cells, minlength=size), np.bincount(cells, true.ravel(), size)
        yield counts.reshape(-1, LEVELS).astype(np.float64), sums.reshape(-1, LEVELS)


def _costs(family: Array, counts: Array, sums: Array) -> Array:
    """The squared error [column, key], less a constant for each column."""
    family = np.nan_to_num(family, nan=LEVELS / 2)
    return counts @ np.square(family.T) - 2 * (sums @ family.T)
