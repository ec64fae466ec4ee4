"""Logistic regression for features that are nearly uncorrelated, such as principal components.

Scaling each by its curvature then makes L-BFGS converge in few steps, at any penalty.
"""

from typing import Self

import numpy as np
from scipy import special

from privplat.core.interface.sources import Array

MOST_STEPS = 100
_SAMPLE = 2000


class LogisticPath:
    """It minimises what scikit-learn's does. A fit starts from the one before, so `C` can be changed between them."""

    def __init__(self, C: float | Array, basis: Array | None = None) -> None:
        """`C` may differ by feature. The features are the rows' coordinates in `basis`, if there is one."""
        self.C, self._basis = C, basis
        self._weights: Array | None = None

    def fit(self, rows: Array, labels: Array, sample_weight: Array) -> Self:
        from scipy.optimize import minimize

        total, classes = sample_weight.sum(), labels.max() + 1
        shares, penalty = (sample_weight / total)[:, None], 1 / (np.reshape(self.C, (-1, 1)) * total)
        truth = np.eye(classes)[labels][:, int(classes == 2) :]  # Of two classes, the first keeps a logit of 0.
        sample = rows if self._basis is None else rows[:: max(1, len(rows) // _SAMPLE)] @ self._basis
        curvature = np.einsum("nd,nd->d", sample, sample)[:, None] / (8.0 * len(sample)) + penalty
        units = np.vstack([curvature, 1 / 8]) ** -0.5

        def objective(point: Array) -> tuple[float, Array]:
            self._weights = weights = units * point.reshape(len(units), -1)
            logs = special.log_softmax(self._logits(rows), axis=1)
            errors = shares * (np.exp(logs[:, -truth.shape[1] :]) - truth)
            slopes = (errors.astype(rows.dtype).T @ rows).T
            slopes = (slopes if self._basis is None else self._basis.T @ slopes) + penalty * weights[:-1]
            loss = (penalty * weights[:-1] ** 2).sum() / 2 - shares[:, 0] @ logs[np.arange(len(logs)), labels]
            return loss, (units * np.vstack([slopes, errors.sum(axis=0)])).ravel()

        start = np.zeros((len(units), truth.shape[1])) if self._weights is None else self._weights / units
        options = {"maxiter": MOST_STEPS, "gtol": 1e-5, "ftol": 1e-6}
        found = minimize(objective, start.ravel(), jac=True, method="L-BFGS-B", options=options)
        self._weights = units * found.x.reshape(start.shape)
        return self

    @property
    def head(self) -> Array:
        """[features + 1, classes], with the biases last."""
        assert self._weights is not None
        return np.pad(self._weights, ((0, 0), (int(self._weights.shape[1] == 1), 0)))

    def predict_proba(self, rows: Array) -> Array:
        return special.softmax(self._logits(rows), axis=1)

    def decision_function(self, rows: Array) -> Array:
        logits = self._logits(rows)
        return logits[:, 1] if logits.shape[1] == 2 else logits

    def _logits(self, rows: Array) -> Array:
        assert self._weights is not None
        slopes = self._weights[:-1].astype(rows.dtype)
        logits = rows @ (slopes if self._basis is None else self._basis @ slopes) + self._weights[-1]
        return np.column_stack([np.zeros(len(rows)), logits]) if logits.shape[1] == 1 else logits
