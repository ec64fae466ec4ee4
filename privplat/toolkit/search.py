"""Chooses an attacker's settings on its own held-out subjects, and spends nothing on those that have lost."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from privplat.core.interface.sources import Array
from privplat.scoring.statistics import equal_worth
from privplat.toolkit.linear import subject_folds

Grid = Mapping[str, Sequence[Any]]
Settings = dict[str, Any]

SEARCH_FOLDS = 3
ENOUGH_ROWS, COSTLY_ENOUGH_ROWS = 4000, 600
"""Held-out rows after which a search ends. The latter is for models that take long to fit."""
COSTLY_TRAINING_ROWS = 6000
FEWEST_SUBJECTS = 200
"""With fewer, every setting meets every fold."""
BEATEN = 2
"""Standard errors behind the leader."""


def points(grid: Grid) -> list[Settings]:
    names = sorted(grid)
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*(grid[name] for name in names))]


def race(
    grid: Grid,
    subjects: Array,
    weights: Array,
    seed: int,
    merits: Callable[[list[Settings], Array, Array], Array],
    costly: bool = False,
    folds: int = SEARCH_FOLDS,
    outputs: int = 1,
) -> list[Settings]:
    """The best settings for each of the K `outputs`, with rows counted by their `weights`. Of equals, the first.

    `merits(candidates, rows, held)` fits each candidate on `rows`, and gives how well it does [candidates, held, K].
    """
    candidates, rng, people = points(grid), np.random.default_rng(seed), np.unique(subjects, return_inverse=True)[1]
    # With a rare class, rows are worth less, and a single fold may hold none of it.
    worth = equal_worth(weights) / len(weights)
    hasty, most = equal_worth(np.bincount(people, weights)) >= FEWEST_SUBJECTS, round(ENOUGH_ROWS / worth)
    gained, seen = np.zeros((len(candidates), 0, outputs)), 0
    for mask in subject_folds(subjects, SEARCH_FOLDS, seed)[:folds]:
        rows, held = (rng.permutation(np.flatnonzero(one)) for one in (~mask, mask))
        rows, held = np.sort(rows[: round(COSTLY_TRAINING_ROWS / worth) if costly else None]), np.sort(held[:most])
        person = np.unique(people[held], return_inverse=True)[1]
        latest = np.zeros((len(candidates), person.max() + 1, outputs))
        np.add.at(latest.swapaxes(0, 1), person, (weights[held, None] * merits(candidates, rows, held)).swapaxes(0, 1))
        gained, seen = np.concatenate([gained, latest], axis=1), seen + len(held)
        if hasty:
            behind = gained[gained.sum(axis=1).argmax(axis=0), :, np.arange(outputs)].T - gained
            alive = (behind.mean(axis=1) <= BEATEN * behind.std(axis=1) / gained.shape[1] ** 0.5).any(axis=1)
            candidates, gained = list(itertools.compress(candidates, alive)), gained[alive]
            if len(candidates) == 1 or seen >= (COSTLY_ENOUGH_ROWS / worth if costly else most):
                break
    return [candidates[best] for best in gained.sum(axis=1).argmax(axis=0)]
