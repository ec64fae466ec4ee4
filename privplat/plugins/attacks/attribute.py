"""Attacks that read a label from a release. Aimed at a kept label, they measure utility."""

from typing import Any, ClassVar

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from privplat import Attack, Task, hookimpl
from privplat.toolkit.batches import each
from privplat.toolkit.classifiers import Grid, GridSearched, Transform
from privplat.toolkit.draws import DRAWS
from privplat.toolkit.kernels import GaussianSvm
from privplat.toolkit.linear import COARSE_SIDE, Scaler
from privplat.toolkit.principal import Span

WHITENED = "whitened"
"""With every direction scaled to one variance, for a label that lies in a faint mixture of coordinates."""


class Svm(GridSearched):
    """A support vector machine with a Gaussian kernel."""

    variant = "svm"
    from_paper = True
    grid: ClassVar[Grid] = {"C": [1, 10, 100], "reach": [1, 0.1]}

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        return GaussianSvm(settings["C"], settings["reach"] / features, final)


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
    fresh_draws = DRAWS
    releases: ClassVar[tuple[str, ...]] = ("images", "vectors")
    grid: ClassVar[Grid] = {"C": [1, 0.01, 100, 10_000, WHITENED]}

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        span = Span(task.learn_release, Scaler(task.learn_release, COARSE_SIDE))
        unit = len(span.axes) ** 0.5  # Rows of about unit length, whatever the release's width.
        return span(task.learn_release).div_(unit), span(task.victims).div_(unit)

    def transform(self, settings: dict[str, Any], features: np.ndarray, labels: np.ndarray) -> Transform:
        if settings["C"] != WHITENED:
            return lambda rows: rows
        spread = torch.from_numpy(features).std(0, correction=0) + 1e-30
        return lambda rows: each(lambda batch: batch / spread, torch.from_numpy(rows)).numpy()

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        strength = 0.1 if settings["C"] == WHITENED else settings["C"]
        return LogisticRegression(C=strength, solver="newton-cg", tol=1e-6, max_iter=50)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Svm, Forest, Logistic]
