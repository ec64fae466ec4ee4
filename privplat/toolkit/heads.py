"""A linear head for a frozen backbone's features."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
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
    counts = np.bincount(labels)

    def balanced_hits(model: LogisticRegression, rows: Array, truth: Array) -> float:
        """Classes are weighed over all folds, since one fold may lack a rare class."""
        return float(((model.predict(rows) == truth) / counts[truth]).sum())

    masks = [held for held in subject_folds(subjects, 5, seed) if len(np.unique(labels[~held])) > 1]
    model = LogisticRegression(C=STRENGTHS[0], class_weight="balanced", max_iter=500)
    if folds := [(np.flatnonzero(~held), np.flatnonzero(held)) for held in masks]:
        search = GridSearchCV(
            model, {"C": STRENGTHS}, scoring=balanced_hits, cv=folds, refit=False, error_score="raise"
        )
        model.set_params(**search.fit(features, labels).best_params_)
    model.fit(features, labels)
    head = np.vstack([model.intercept_, model.coef_.T])
    return head if head.shape[1] > 1 else np.hstack([-head, head]) / 2
