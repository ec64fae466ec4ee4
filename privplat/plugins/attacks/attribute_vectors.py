"""The members of the attribute family that look for what a linear classifier misses in a vector."""

from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

from privplat import Attack, hookimpl
from privplat.toolkit.classifiers import Grid, GridSearched, Transform
from privplat.toolkit.draws import DRAWS

_ROWS_AT_ONCE = 1024


class _BalancedNeighbours(KNeighborsClassifier):  # type: ignore[misc]
    def fit(self, features: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray) -> None:
        self.n_neighbors = min(self.n_neighbors, len(labels))  # type: ignore[has-type]
        self.prior = np.bincount(labels)
        super().fit(features, labels)

    def predict_proba(self, features: np.ndarray) -> np.ndarray:
        votes = super().predict_proba(features) / self.prior
        return votes / votes.sum(axis=1, keepdims=True)


class Neighbours(GridSearched):
    """A vote of the attacker's nearest releases, in which every class weighs the same."""

    variant = "nearest"
    grid: ClassVar[Grid] = {"n_neighbors": [1, 5, 20, 80], "metric": ["euclidean", "cosine"]}

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        return _BalancedNeighbours(**settings)


class Perceptron(GridSearched):
    """A network with one hidden layer."""

    variant = "mlp"
    fresh_draws = DRAWS
    grid: ClassVar[Grid] = {"alpha": [0.01, 3]}

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        return MLPClassifier(
            [128], learning_rate_init=5e-3, max_iter=150, tol=1e-3, random_state=self.context.seed, **settings
        )


class Quadratic(GridSearched):
    """Logistic regression on the products of two coordinates that best tell the classes apart, out of all pairs."""

    variant = "quadratic"
    utility = False
    specialist = True
    grid: ClassVar[Grid] = {"pairs": [1, 8, 64]}

    def transform(self, settings: dict[str, Any], features: np.ndarray, labels: np.ndarray) -> Transform:
        vectors, chosen = torch.from_numpy(features).float(), set()
        classes = np.unique(labels)
        for one in classes[1:] if len(classes) == 2 else classes:
            own = torch.from_numpy(labels == one).float()
            chosen |= correlated_pairs(vectors, own - own.mean(), settings["pairs"])
        first, second = np.array(sorted(chosen)).T
        return lambda rows: rows[:, first] * rows[:, second]

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        return LogisticRegression(max_iter=200)


def correlated_pairs(vectors: torch.Tensor, contrast: torch.Tensor, count: int) -> set[tuple[int, int]]:
    """The pairs whose product correlates most with `contrast`, which sums to zero."""
    merits, places, width = [], [], vectors.shape[1]
    for start in range(0, width, _ROWS_AT_ONCE):
        part = vectors[:, start : start + _ROWS_AT_ONCE]
        variance = part.T.square() @ vectors.square() - (part.T @ vectors).square() / len(vectors)
        merit = ((part.T * contrast) @ vectors).abs() / variance.clamp(min=1e-3 * len(vectors)).sqrt()
        best = merit.triu(start).flatten().topk(min(count, merit.numel()))
        merits.append(best.values)
        places.append(best.indices + start * width)
    return {divmod(place, width) for place in torch.cat(places)[torch.cat(merits).argsort()[-count:]].tolist()}


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Neighbours, Perceptron, Quadratic]
