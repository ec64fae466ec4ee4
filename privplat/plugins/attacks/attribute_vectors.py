"""The members of the attribute family that look for what a linear classifier misses in a vector."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from privplat import Attack, Task, hookimpl
from privplat.toolkit.classifiers import Grid, GridSearched, Settings, balanced
from privplat.toolkit.columns import WIDE, Products
from privplat.toolkit.draws import DRAWS
from privplat.toolkit.kernels import nearest
from privplat.toolkit.logistic import LogisticPath
from privplat.toolkit.principal import in_own_span


class Neighbours(GridSearched):
    """A vote of the attacker's nearest releases, in which every class weighs the same."""

    variant = "nearest"
    grid: ClassVar[Grid] = {"n_neighbors": [1, 5, 20, 80], "metric": ["euclidean", "cosine"]}

    def answers(
        self, candidates: list[Settings], own: np.ndarray, labels: np.ndarray, unseen: np.ndarray, final: bool
    ) -> Iterator[np.ndarray]:
        most, prior = max(one["n_neighbors"] for one in candidates), np.bincount(labels)
        near = {name: nearest(unseen, own, most, name == "cosine") for name in {one["metric"] for one in candidates}}
        for one in candidates:
            voters = labels[near[one["metric"]][:, : one["n_neighbors"]]] + len(prior) * np.arange(len(unseen))[:, None]
            votes = np.bincount(voters.ravel(), minlength=len(unseen) * len(prior)).reshape(len(unseen), -1) / prior
            yield votes / votes.sum(axis=1, keepdims=True)


class Perceptron(GridSearched):
    """A network with one hidden layer."""

    variant = "mlp"
    fresh_draws = DRAWS
    costly = True
    grid: ClassVar[Grid] = {"alpha": [0.01, 3]}

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        return in_own_span(*super().features(task))

    def estimator(self, settings: Settings, features: int, final: bool) -> Any:
        from sklearn.neural_network import MLPClassifier

        fixed = {"learning_rate_init": 5e-3, "max_iter": 150, "tol": 1e-3, "n_iter_no_change": 10 if final else 2}
        return MLPClassifier([128], random_state=self.context.seed, **fixed, **settings)


class Quadratic(GridSearched):
    """Logistic regression on the products of two coordinates that best tell the classes apart, out of all pairs."""

    variant = "quadratic"
    utility = False
    specialist = True
    grid: ClassVar[Grid] = {"pairs": [1, 8, 64]}

    @cached_property
    def _products(self) -> Products:
        return Products()

    def search_folds(self, features: np.ndarray) -> int:
        return 1 if features.shape[1] > WIDE else super().search_folds(features)

    def answers(
        self, candidates: list[Settings], own: np.ndarray, labels: np.ndarray, unseen: np.ndarray, final: bool
    ) -> Iterator[np.ndarray]:
        members = np.eye(labels.max() + 1)[labels, int(labels.max() == 1) :]
        for known, others in self._products(own, members, unseen, [one["pairs"] for one in candidates]):
            yield LogisticPath(1).fit(known, labels, balanced(labels)).predict_proba(others)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Neighbours, Perceptron, Quadratic]
