"""Attacks that read a label from a release. Aimed at a kept label, they measure utility."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import Tensor

from privplat import Attack, Task, hookimpl
from privplat.toolkit.classifiers import GridSearched
from privplat.toolkit.linear import Scaler, row_space

Array = NDArray[Any]
Grid = Mapping[str, Sequence[Any]]

WHITENED = "whitened"
"""With every direction scaled to one variance, for a label that lies in a faint mixture of coordinates."""


class Svm(GridSearched):
    """A support vector machine with a Gaussian kernel."""

    variant = "svm"
    from_paper = True
    grid: ClassVar[Grid] = {"C": [1, 10, 100], "reach": [1, 0.1]}

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        return SVC(C=settings["C"], gamma=settings["reach"] / features)


class Forest(GridSearched):
    """A random forest."""

    variant = "forest"
    from_paper = True
    grid: ClassVar[Grid] = {"min_samples_leaf": [1, 5, 20]}

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        trees, threads = (200, torch.get_num_threads()) if final else (50, 1)
        return RandomForestClassifier(trees, n_jobs=threads, random_state=self.context.seed, **settings)


class Logistic(GridSearched):
    """Logistic regression, on vectors or on pixels."""

    variant = "linear"
    releases: ClassVar[tuple[str, ...]] = ("images", "vectors")
    grid: ClassVar[Grid] = {"C": [1, 0.01, 100, 10_000, WHITENED]}

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        own = task.learn_release[:]
        scale = Scaler(own)
        own = scale(own)
        basis = row_space(own) / own.shape[1] ** 0.5  # Rows of about unit length, whatever the release's width.
        return own @ basis, torch.cat([scale(batch) @ basis for batch in task.victims.batches()])

    def transform(self, settings: dict[str, Any], features: Array, labels: Array) -> Callable[[Array], Array]:
        spread = features.std(axis=0) + 1e-30 if settings["C"] == WHITENED else 1
        return lambda rows: rows / spread

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        strength = 0.1 if settings["C"] == WHITENED else settings["C"]
        return LogisticRegression(C=strength, solver="newton-cg", tol=1e-6, max_iter=50)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Svm, Forest, Logistic]
