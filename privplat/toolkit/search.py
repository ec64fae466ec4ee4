"""Chooses an attacker's settings on its own held-out subjects, and spends nothing on those that have lost."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from privplat.core.interface.sources import Array
from privplat.toolkit.linear import subject_folds

Grid = Mapping[str, Sequence[Any]]
Settings = dict[str, Any]

SEARCH_FOLDS = 3
ENOUGH_ROWS, COSTLY_ENOUGH_ROWS = 4000, 600
"""Held-out rows after which a search ends. The latter is for models that take long to fit."""
COSTLY_TRAINING_ROWS = 6000
BEATEN = 2
"""Standard errors behind the leader."""


def points(grid: Grid) -> list[Settings]:
    names = sorted(grid)
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(grid[name] for name in names))]


def race(
    grid: Grid,
    subjects: Array,
    seed: int,
    merits: Callable[[list[Settings], Array, Array], Array],
    costly: bool = False,
    folds: int = SEARCH_FOLDS,
    outputs: int = 1,
) -> list[Settings]:
    """The best settings for each of the K `outputs`. Of equals, the first.

    `merits(candidates, rows, held)` fits each candidate on `rows`, and gives how well it does [candidates, held, K].
    """
    candidates, rng = points(grid), np.random.default_rng(seed)
    gained = np.zeros((len(candidates), 0, outputs))
    for mask in subject_folds(subjects, SEARCH_FOLDS, seed)[:folds]:
        rows, held = (rng.permutation(np.flatnonzero(one)) for one in (~mask, mask))
        rows = rows[: COSTLY_TRAINING_ROWS if costly else None]
        latest = merits(candidates, np.sort(rows), np.sort(held[:ENOUGH_ROWS]))
        gained = np.concatenate([gained, latest], axis=1)
        leaders = gained[gained.sum(axis=1).argmax(axis=0), :, np.arange(outputs)].T
        behind = leaders - gained
        alive = (behind.mean(axis=1) <= BEATEN * behind.std(axis=1) / gained.shape[1] ** 0.5).any(axis=1)
        candidates, gained = list(itertools.compress(candidates, alive)), gained[alive]
        if len(candidates) == 1 or gained.shape[1] >= (COSTLY_ENOUGH_ROWS if costly else ENOUGH_ROWS):
            break
    return [candidates[best] for best in gained.sum(axis=1).argmax(axis=0)]
