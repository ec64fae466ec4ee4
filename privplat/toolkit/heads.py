"""Linear heads for a frozen backbone's features."""

import warnings

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface.data import Rows
from privplat.core.interface.sources import Array
from privplat.toolkit.batches import each
from privplat.toolkit.linear import Scaler, exact_ridge, subject_folds

STRENGTHS = (0.003, 0.01, 0.03, 0.3)
PENALTIES = (100, 10, 3, 1, 0.3, 0.1, 0.01, 1e-3, 1e-5)
ENOUGH_ROWS = 400


def standardised(features: Tensor) -> tuple[Tensor, Tensor, Array]:
    """Their centre and spread, and the features that `logistic_head` takes."""
    features = features.double()
    centre, spread = features.mean(0), features.std(0, correction=0).clamp(min=1e-6)
    return centre, spread, ((features - centre) / spread).cpu().numpy()


def head_logits(features: Tensor, centre: Tensor, spread: Tensor, head: Tensor) -> Tensor:
    return ((features.double() - centre) / spread @ head[1:] + head[0]).float()


def logistic_head(features: Array, labels: Array, subjects: Array, seed: int) -> Array:
    """[1 + D, classes that occur], for standardised features. The penalty is chosen on held-out subjects."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV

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


def ridge_head(own: Rows, outputs: Array, subjects: Array, victims: Rows, seed: int) -> tuple[Array, Array]:
    """Ridge regression's outputs for the attacker's rows, each by a fit that did not see it, and for the victims."""
    scale, centred = Scaler(own), torch.as_tensor(outputs - outputs.mean(axis=0), device=own.device)

    def predict(weights: Tensor, rows: Rows) -> Array:
        return each(lambda batch: torch.einsum("nd,pdk->npk", scale(batch), weights), rows).cpu().numpy()

    penalties, unseen, seen = np.array(PENALTIES), np.zeros((len(own), len(PENALTIES), outputs.shape[1])), 0
    errors = np.zeros(len(PENALTIES))
    for held in subject_folds(subjects, 4, seed):
        rest = centred[torch.as_tensor(~held, device=own.device)]
        unseen[held] = predict(exact_ridge(own.take(~held), scale, rest, penalties.tolist()), own.take(held))
        errors += np.square(unseen[held] - centred.cpu().numpy()[held, None]).sum(axis=(0, 2))
        if (seen := seen + held.sum()) >= ENOUGH_ROWS:  # Each penalty costs a factorisation in each fold.
            alive = np.sort(errors.argsort()[:3])
            penalties, unseen, errors = penalties[alive], unseen[:, alive], errors[alive]
    best = int(errors.argmin())
    return unseen[:, best], predict(exact_ridge(own, scale, centred, [penalties[best].item()]), victims)[:, 0]


def class_chances(unseen: Array, labels: Array, victims: Array, classes: int) -> Array:
    """[M, classes] from a head's outputs, with every class as likely as any other beforehand."""
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

    present, chances = np.unique(labels), np.zeros((len(victims), classes))
    if 1 < len(present) < len(labels) and unseen.std() > 0:
        model = LinearDiscriminantAnalysis("lsqr", shrinkage=0.1, priors=np.full(len(present), 1 / len(present)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Only one sample")  # Of a rare class.
            chances[:, present] = model.fit(unseen, labels).predict_proba(victims)
    return chances
