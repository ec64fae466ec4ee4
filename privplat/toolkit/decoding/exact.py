"""Exact codes in which a pixel is made of several numbers: of single bits, or of the sum of two bytes.

A view computes columns of bytes from a release. One that equals a pixel but for a key is found by its hash.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import Stage, chained, flat, sample
from privplat.toolkit.decoding.codes import Pairs, Plan
from privplat.toolkit.decoding.readings import as_it_is, bytes_of
from privplat.toolkit.decoding.values import OPERATIONS, Operation

TRIAL_ROWS, TRIAL_PIXELS, SMALLEST_GROUP = 32, 3, 6
PLANES: list[Stage] = [partial(lambda place, rows: rows >> place & 1, place) for place in range(8)]


def exact_codes(pairs: Pairs) -> Iterator[Plan]:
    """Those that fit, if any."""
    if (read := bytes_of(pairs.release)) is None:
        return
    release, pixels = read(pairs.learn(pairs.release)), flat(pairs.learn(pairs.pictures))
    whole: list[Stage] = [as_it_is]
    kinds = [([as_it_is, *_sums(release, pixels, *one)], whole, one) for one in OPERATIONS]
    for views, parts, operations in [*kinds, (PLANES, PLANES, OPERATIONS[0])]:
        if (decode := _matched(release, pixels, views, parts, *operations)) is not None:
            yield from pairs.judged(chained(read, decode, lambda rows: rows.reshape(-1, *pairs.pictures.shape[1:])))


def same_code(release: Array, pixels: Array) -> list[Array]:
    """Groups of rows under one key, table and permutation, none of which changes in how many places two are equal."""

    def agree(row: np.integer, other: np.integer) -> bool:
        return np.count_nonzero(release[row] == release[other]) == np.count_nonzero(pixels[row] == pixels[other])

    groups, free = list[Array](), np.arange(len(release))
    while len(free) >= SMALLEST_GROUP:
        rows = free[[row == free[0] or agree(row, free[0]) for row in free]]
        table = np.array([[agree(row, other) for other in rows[:16]] for row in rows])
        judges = np.arange(table.shape[1])
        while len(judges) and not (among := table[np.ix_(judges, judges)]).all():  # Some agree by chance.
            judges = np.delete(judges, among.sum(1).argmin())
        if len(judges) >= SMALLEST_GROUP:
            groups.append(rows[table[:, judges].all(1)])
        elif not groups:
            break
        free = np.setdiff1d(free[1:], np.concatenate(groups))
    return groups


def _matched(
    release: Array, pixels: Array, views: Sequence[Stage], parts: Sequence[Stage], apply: Operation, undo: Operation
) -> Stage | None:
    """Finds the `parts` of each pixel, which are itself or its bits, in the views. One that is missing is its mean."""

    def hashes(rows: Array, stages: Sequence[Stage]) -> Array:
        return np.concatenate([_hashed(undo(shown := stage(rows), shown[0])) for stage in stages])

    wanted = hashes(pixels[-TRIAL_ROWS:, sample(pixels.shape[1], 256)], parts)
    wanted = np.unique(wanted)  # What hardly varies is found by chance, but counts once.
    if _looked_up(hashes(release[-TRIAL_ROWS:], views), wanted)[1].mean() < 0.3:
        return None
    sources, found = _looked_up(hashes(release, views), hashes(pixels, parts))

    def columns(rows: Array) -> Array:
        return np.hstack([view(rows) for view in views]).take(sources, 1)

    keys = undo(np.hstack([part(pixels[:1]) for part in parts]), columns(release[:1]))
    means = np.hstack([part(pixels).mean(0, dtype=np.float32) for part in parts])
    worth = 2 ** np.arange(len(parts), dtype=np.float32)
    return lambda rows: np.stack(
        [worth @ np.where(found, row, means).reshape(len(parts), -1) for row in apply(columns(rows), keys)]
    )


def _hashed(rows: Array) -> Array:
    hashes = np.zeros(rows.shape[1], np.uint64)
    for row in rows:
        hashes *= np.uint64(0x9E3779B97F4A7C15)
        hashes += row
    return hashes


def _looked_up(known: Array, wanted: Array) -> tuple[Array, Array]:
    """The place of each wanted hash among the known, and whether it is there."""
    order = np.argsort(known)
    places = order[np.searchsorted(known[order], wanted).clip(max=len(known) - 1)]
    return places, known[places] == wanted


def _sums(release: Array, pixels: Array, apply: Operation, undo: Operation) -> Iterator[Stage]:
    """Views that join each column to a partner: one at a fixed distance, at the mirrored place, or the same for all."""
    if len(release) < 9:
        return
    width, channels = release.shape[1], np.split(pixels[-9:], 3, 1)
    some = [one[:, sample(one.shape[1], 32)] for one in channels]
    lively = np.hstack([one[:, np.argsort(one.std(0))[-TRIAL_PIXELS:]] for one in some])
    # Taking off a row removes any key, and the eight bytes that remain are their own hash.
    columns, lively = (undo(rows[1:], rows[0]).T.copy() for rows in (release[-9:], lively))
    in_order = np.sort(known := columns.view(np.uint64).ravel())
    signs = [np.uint8(1)] if apply is undo else [np.uint8(1), np.uint8(255)]
    rules: dict[tuple[np.uint8, np.uint8, int, int], set[int]] = defaultdict(set)
    for (own, other), (pixel, values) in product(product(signs, signs), enumerate(lively)):
        ranked = np.sort(wanted := (other * undo(values, own * columns)).view(np.uint64).ravel())
        for partner in ranked[in_order[np.searchsorted(in_order, ranked).clip(max=width - 1)] == ranked][:4]:
            first, second = int((wanted == partner).argmax()), int((known == partner).argmax())
            for slope in (1, 0, -1):
                rules[own, other, slope, (second - slope * first) % width].add(pixel)

    def view(own: np.uint8, other: np.uint8, slope: int, offset: int) -> Stage:
        partners = (slope * np.arange(width) + offset) % width
        return lambda rows: apply(own * rows, other * rows.take(partners, 1))

    explained: set[int] = set()
    for rule in sorted(rules, key=lambda rule: -len(rules[rule])):
        if len(rules[rule] - explained) > 1:
            explained |= rules[rule]
            yield view(*rule)
