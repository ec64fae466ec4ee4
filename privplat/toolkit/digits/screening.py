"""A head for many features, of which only one may tell."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from privplat.core.interface.sources import Array
from privplat.toolkit.digits.evidence import Numbers
from privplat.toolkit.linear import exact_ridge
from privplat.toolkit.search import Settings, race

FORESTS = ((1, 1), (1, 15), (4, 3), (24, 3))
"""How many of the most telling features each sees, and the fewest rows in a leaf."""
RIDGES = (32, None)
PENALTIES = (100, 10, 1, 0.1, 1e-3)

Predictor = Callable[[Array], Array]


class ScreenedHead:
    """From features [N, D] to numbers [N, K], by a forest on the most telling few or by ridge regression.

    Each number gets the model with the least error on held-out subjects, who had no say in which features it sees.
    `blocks` are columns that belong together, and get a ridge regression of their own.
    """

    def __init__(
        self, features: Array, numbers: Array, weights: Array, subjects: Array, seed: int, blocks: Sequence[Array] = ()
    ) -> None:
        self._data, self._seed, self._blocks = (features, numbers, weights, subjects), seed, blocks
        models = [*range(len(FORESTS) + len(RIDGES) + len(blocks))]
        grid = [(model, place) for model in models for place in range(1 if model < len(FORESTS) else len(PENALTIES))]

        def merits(candidates: list[Settings], rows: Array, held: Array) -> Array:
            guessed = self._fitted(candidates, rows, trees=10)(features[held])
            return -np.square(guessed - numbers[held])

        best = race({"model": grid}, subjects, weights, seed, merits, outputs=numbers.shape[1])
        self._final = self._fitted(best, np.arange(len(features)), trees=25)

    def __call__(self, features: Array) -> Array:
        return np.einsum("kmk->mk", self._final(features))

    def _fitted(self, candidates: list[Settings], rows: Array, trees: int) -> Predictor:
        """It gives [candidates, M, K]."""
        from sklearn.ensemble import RandomForestRegressor

        features, numbers, weights, subjects = (one[rows] for one in self._data)
        evidence, wanted = Numbers(numbers, subjects), [one["model"] for one in candidates]
        ranked = np.argsort(-np.maximum(evidence.plain(features), evidence.neighbours(features)), kind="stable")

        def fit(model: int) -> Predictor:
            if model >= len(FORESTS):
                columns = [*(ranked[:most] for most in RIDGES), *self._blocks][model - len(FORESTS)]
                return _ridge(columns, features, numbers, weights / weights.sum())
            count, leaf = FORESTS[model]
            forest = RandomForestRegressor(trees, min_samples_leaf=leaf, max_features=0.5, random_state=self._seed)
            return _forest(forest, ranked[:count], features, numbers, weights)

        fitted = {model: fit(model) for model in dict(wanted)}

        def predict(unseen: Array) -> Array:
            guessed = {model: one(unseen) for model, one in fitted.items()}
            return np.stack([guessed[model][place] for model, place in wanted])

        return predict


def _scaling(features: Array, columns: Array) -> Callable[[Array], Array]:
    """Trees take values within 1e-7 for equal, so they need it too."""
    own = features[:, columns].astype(np.float64)
    mean, spread = own.mean(axis=0), np.where(np.ptp(own, axis=0) > 0, own.std(axis=0), np.inf)
    return lambda rows: ((rows[:, columns] - mean) / spread).clip(-100, 100)


def _forest(forest: Any, columns: Array, features: Array, numbers: Array, weights: Array) -> Predictor:
    scaled = _scaling(features, columns)
    forest.fit(scaled(features), numbers if numbers.shape[1] > 1 else numbers[:, 0], weights)
    return lambda rows: forest.predict(scaled(rows)).reshape(1, len(rows), -1)


def _ridge(columns: Array, features: Array, numbers: Array, shares: Array) -> Predictor:
    scaled = _scaling(features, columns)
    own = scaled(features)
    centre, mean, roots = shares @ own, shares @ numbers, np.sqrt(shares)[:, None]
    inputs, outputs = (torch.from_numpy(roots * one) for one in (own - centre, numbers - mean))
    slopes = exact_ridge(inputs, torch.Tensor.double, outputs, PENALTIES).numpy()
    return lambda rows: (scaled(rows) - centre) @ slopes + mean
