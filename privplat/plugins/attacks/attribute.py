"""Attacks that read a label from a release. Aimed at a kept label, they measure utility."""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from privplat import Attack, Rows, Task, hookimpl
from privplat.toolkit.batches import each
from privplat.toolkit.classifiers import GaussianSvm, Grid, GridSearched, Settings, balanced
from privplat.toolkit.draws import DRAWS
from privplat.toolkit.linear import COARSE_SIDE, Scaler
from privplat.toolkit.logistic import LogisticPath
from privplat.toolkit.principal import Span

WHITENED = "whitened"
"""With every direction scaled to one variance, for a label that lies in a faint mixture of coordinates."""


class Svm(GaussianSvm):
    """A support vector machine with a Gaussian kernel."""

    variant = "svm"
    from_paper = True
    grid: ClassVar[Grid] = {"C": [1, 10, 100], "reach": [1, 0.1]}


class Forest(GridSearched):
    """A random forest."""

    variant = "forest"
    from_paper = True
    costly = True
    grid: ClassVar[Grid] = {"min_samples_leaf": [1, 5, 20]}

    def estimator(self, settings: Settings, features: int, final: bool) -> Any:
        from sklearn.ensemble import RandomForestClassifier

        trees, threads = 200 if final else 50, torch.get_num_threads()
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

        def coordinates(rows: Rows) -> Tensor:
            return each(lambda batch: (span(batch) / unit).float(), rows, size=256)

        return coordinates(task.learn_release), coordinates(task.victims)

    def answers(
        self, candidates: list[Settings], own: np.ndarray, labels: np.ndarray, unseen: np.ndarray, final: bool
    ) -> Iterator[np.ndarray]:
        strengths, found, path = [one["C"] for one in candidates], {}, LogisticPath(1)
        for path.C in sorted(one for one in strengths if one != WHITENED):
            found[path.C] = path.fit(own, labels, balanced(labels)).predict_proba(unseen)
        if WHITENED in strengths:
            variances = torch.from_numpy(own).var(0, correction=0).double().numpy() + 1e-60
            found[WHITENED] = LogisticPath(0.1 / variances).fit(own, labels, balanced(labels)).predict_proba(unseen)
        return (found[one] for one in strengths)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Svm, Forest, Logistic]
