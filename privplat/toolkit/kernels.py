"""A support vector machine with a Gaussian kernel, whose cost stops growing with the square of the data."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from privplat.core.data import Array

EXACT_ROWS = 4000
LANDMARKS, SEARCH_LANDMARKS = 2000, 500
_BLOCK = 1000


class GaussianSvm(BaseEstimator):  # type: ignore[misc]
    """libsvm's up to `EXACT_ROWS`. Beyond, a least-squares SVM that learns from all rows by landmarks (Nyström)."""

    def __init__(self, C: float, gamma: float, final: bool = True) -> None:
        self.C, self.gamma, self.final = C, gamma, final

    def fit(self, features: Array, labels: Array, sample_weight: Array) -> Self:
        self._exact = None
        if len(features) <= EXACT_ROWS:
            self._exact = SVC(C=self.C, gamma=self.gamma).fit(features, labels, sample_weight=sample_weight)
            return self
        # Drawn by weight, so that a rare class has its share.
        count, chances = LANDMARKS if self.final else SEARCH_LANDMARKS, sample_weight / sample_weight.sum()
        self._landmarks = features[np.random.default_rng(0).choice(len(features), count, replace=False, p=chances)]
        signs = 2 * np.eye(labels.max() + 1)[labels] - 1
        gram, cross = np.zeros((count, count)), np.zeros((count, signs.shape[1]))
        for block in _blocks(len(features)):
            root = np.sqrt(sample_weight[block, None])
            kernel = root * self._kernel(features[block])
            gram += kernel.T @ kernel
            cross += kernel.T @ (root * signs[block])
        gram += self._kernel(self._landmarks) / (2 * self.C)
        gram[np.diag_indices(count)] *= 1 + 1e-12  # Two landmarks can be equal.
        self._weights = np.linalg.solve(gram, cross)
        return self

    def decision_function(self, features: Array) -> Array:
        if self._exact is not None:
            return self._exact.decision_function(features)
        return np.concatenate([self._kernel(features[block]) @ self._weights for block in _blocks(len(features))])

    def _kernel(self, rows: Array) -> Array:
        return 1 + rbf_kernel(rows, self._landmarks, gamma=self.gamma)  # The 1 stands for an intercept.


def _blocks(count: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, count, _BLOCK)]
