"""A support vector machine with a Gaussian kernel, whose cost stops growing with the square of the data."""

from typing import Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from privplat.core.interface.data import Array
from privplat.toolkit.batches import each

EXACT_ROWS = 4000
LANDMARKS, SEARCH_LANDMARKS = 2000, 500


class GaussianSvm(BaseEstimator):  # type: ignore[misc]
    """libsvm's up to `EXACT_ROWS`. Beyond, a linear model of all rows' kernel with some landmarks (Nyström)."""

    def __init__(self, C: float, gamma: float, final: bool = True) -> None:
        self.C, self.gamma, self.final = C, gamma, final

    def fit(self, features: Array, labels: Array, sample_weight: Array) -> Self:
        self._exact = None
        if len(features) <= EXACT_ROWS:
            self._exact = SVC(C=self.C, gamma=self.gamma).fit(features, labels, sample_weight=sample_weight)
            return self
        # Drawn by weight, so that a rare class has its share.
        count, chances = LANDMARKS if self.final else SEARCH_LANDMARKS, sample_weight / sample_weight.sum()
        landmarks = features[np.random.default_rng(0).choice(len(features), count, replace=False, p=chances)]
        self._nystroem = Nystroem(gamma=self.gamma, n_components=count, random_state=0).fit(landmarks)
        # The logistic loss is the hinge, smoothed, and gives its margin at about this many times the C.
        self._linear = LogisticRegression(C=4 * self.C, solver="newton-cg", max_iter=30)
        self._linear.fit(self._mapped(features), labels, sample_weight=sample_weight)
        return self

    def decision_function(self, features: Array) -> Array:
        if self._exact is not None:
            return self._exact.decision_function(features)
        return self._linear.decision_function(self._mapped(features))

    def _mapped(self, features: Array) -> Array:
        rows = torch.from_numpy(features)
        return each(lambda batch: torch.from_numpy(self._nystroem.transform(batch.numpy())), rows, size=1000).numpy()
