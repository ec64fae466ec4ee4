"""A linear head for a frozen backbone's features."""

from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torch import Tensor

from privplat.core.interface.data import Array
from privplat.toolkit.linear import subject_folds

STRENGTHS = (0.003, 0.01, 0.03, 0.3)


def standardised(features: Tensor) -> tuple[Tensor, Tensor, Array]:
    """Their centre and spread, and the features that `logistic_head` takes."""
    features = features.double()
    centre, spread = features.mean(0), features.std(0, correction=0).clamp(min=1e-6)
    return centre, spread, ((features - centre) / spread).cpu().numpy()


def head_logits(features: Tensor, centre: Tensor, spread: Tensor, head: Tensor) -> Tensor:
    return ((features.double() - centre) / spread @ head[1:] + head[0]).float()


def logistic_head(features: Array, labels: Array, subjects: Array, seed: int) -> Array:
    """[1 + D, classes that occur], for standardised features. The penalty is chosen on held-out subjects."""

    def fitted(strength: float, rows: Any) -> Any:
        return LogisticRegression(C=strength, class_weight="balanced", max_iter=500).fit(features[rows], labels[rows])

    def merit(strength: float) -> float:
        return sum(weights[held] @ (fitted(strength, ~held).predict(features[held]) == labels[held]) for held in masks)

    weights = compute_sample_weight("balanced", labels)
    masks = [held for held in subject_folds(subjects, 5, seed) if len(np.unique(labels[~held])) > 1]
    model = fitted(max(STRENGTHS, key=merit), slice(None))
    head = np.vstack([model.intercept_, model.coef_.T])
    return head if head.shape[1] > 1 else np.hstack([-head, head]) / 2
