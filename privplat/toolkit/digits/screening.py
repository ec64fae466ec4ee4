"""A head for many features, of which only one may tell."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from sklearn.ensemble import RandomForestRegressor

from privplat.core.interface.data import Array
from privplat.toolkit.classifiers import SEARCH_FOLDS
from privplat.toolkit.digits.evidence import Numbers
from privplat.toolkit.linear import exact_ridge, subject_folds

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
        errors = np.zeros((len(FORESTS) + (len(RIDGES) + len(blocks)) * len(PENALTIES), numbers.shape[1]))
        for held in subject_folds(subjects, SEARCH_FOLDS, seed):
            unseen = features[held]
            guessed = np.concatenate([model(unseen) for model in self._models(~held, trees=10)])
            errors += weights[held] @ np.square(guessed - numbers[held])
        self._best = errors.argmin(axis=0)
        self._final = list(self._models(np.ones(len(features), bool), trees=25))

    def __call__(self, features: Array) -> Array:
        guessed = np.concatenate([model(features) for model in self._final])
        return np.asarray(guessed[self._best, :, np.arange(len(self._best))].T)

    def _models(self, rows: Array, trees: int) -> Iterator[Predictor]:
        """Each gives [settings, M, K]."""
        features, numbers, weights, subjects = (one[rows] for one in self._data)
        evidence = Numbers(numbers, subjects)
        ranked = np.argsort(-np.maximum(evidence.plain(features), evidence.neighbours(features)), kind="stable")
        for count, leaf in FORESTS:
            forest = RandomForestRegressor(trees, min_samples_leaf=leaf, max_features=0.5, random_state=self._seed)
            yield _forest(forest, ranked[:count], features, numbers, weights)
        for columns in (*(ranked[:most] for most in RIDGES), *self._blocks):
            yield _ridge(columns, features, numbers, weights / weights.sum())


def _scaling(features: Array, columns: Array) -> Callable[[Array], Array]:
    """Trees take values within 1e-7 for equal, so they need it too."""
    own = features[:, columns].astype(np.float64)
    mean, spread = own.mean(axis=0), np.where(np.ptp(own, axis=0) > 0, own.std(axis=0), np.inf)
    return lambda rows: ((rows[:, columns] - mean) / spread).clip(-100, 100)


def _forest(
    forest: RandomForestRegressor, columns: Array, features: Array, numbers: Array, weights: Array
) -> Predictor:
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
