"""Finds the rows that a failed encoding left. Among real vectors they would only dilute the score."""

import numpy as np
import xxhash

from privplat.core.interface.sources import Array

FEWEST_SUBJECTS, SMALLEST_SHARE = 5, 0.01


def failure_kinds(values: Array, subjects: Array) -> Array:
    """[N]: 0 for a real vector, and otherwise a number that equal rows share.

    A row has failed if it repeats one number, or if many subjects share it. That is no failure in a release of a few
    codes, which shows in the other rows not being distinct either.
    """
    hashes = np.array([xxhash.xxh3_64_intdigest(row) for row in np.ascontiguousarray(values)], np.uint64)
    _, group, rows = np.unique(hashes, return_inverse=True, return_counts=True)
    people = np.bincount(np.unique(group * (subjects.max() + 1) + subjects) // (subjects.max() + 1))
    failed = ((people >= FEWEST_SUBJECTS) & (rows >= SMALLEST_SHARE * len(values)))[group]
    if values.shape[1] > 2:
        failed |= values.min(axis=1) == values.max(axis=1)
    if failed.all() or (people[group[~failed]] > 1).mean() > 0.1:
        return np.zeros(len(values), int)
    return np.where(failed, 1 + group, 0)
