"""The base of attribute attacks: a classifier whose settings are chosen on the attacker's own data."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface.classes import Attack
from privplat.core.interface.data import Task
from privplat.core.interface.memory import taken
from privplat.core.interface.sources import Array
from privplat.toolkit.batches import each
from privplat.toolkit.draws import MOST_ROWS, with_fresh_draws
from privplat.toolkit.kernels import svm_margins
from privplat.toolkit.linear import Scaler
from privplat.toolkit.principal import EXACT_ROWS
from privplat.toolkit.search import SEARCH_FOLDS, Grid, Settings, race

__all__ = ["GaussianSvm", "Grid", "GridSearched", "Settings", "Transform", "balanced"]

Transform = Callable[[Array], Array]


def balanced(labels: Array) -> Array:
    """A weight for each row, with a mean of 1, that makes all classes weigh the same."""
    counts = np.bincount(labels)
    return len(labels) / (np.count_nonzero(counts) * counts[labels])


class GridSearched(Attack):
    """Classes weigh the same in training, and settings are chosen by balanced accuracy on held-out subjects.

    A subclass defines `estimator`, or `answers` if its settings can share work.
    """

    name = "attribute"
    targets: ClassVar[tuple[str, ...]] = ("label",)
    releases: ClassVar[tuple[str, ...]] = ("vectors",)
    grid: ClassVar[Grid]
    costly: ClassVar[bool] = False
    """Whether its fits take so long that the search should use fewer rows."""

    def estimator(self, settings: Settings, features: int, final: bool) -> Any:
        """An unfitted classifier, in scikit-learn's form, that takes sample weights."""
        raise NotImplementedError(f"{self.full_name()} must define estimator() or answers()")

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        """For the attacker's data, and for the victims."""
        scale = Scaler(task.learn_release)
        return each(scale.single, task.learn_release), each(scale.single, task.victims)

    def transform(self, settings: Settings, features: Array, labels: Array) -> Transform:
        """A change of features that depends on the settings, learned from the training part of each search."""
        return lambda rows: rows

    def answers(
        self, candidates: list[Settings], own: Array, labels: Array, unseen: Array, final: bool
    ) -> Iterator[Array]:
        """For each candidate, class scores [M, classes] or one margin [M]. Every class has a row in `own`."""
        for settings in candidates:
            transform = self.transform(settings, own, labels)
            features = transform(own)
            model = self.estimator(settings, features.shape[1], final)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*converge")  # The search judges such a fit like any other.
                model.fit(features, labels, sample_weight=balanced(labels))
            if hasattr(model, "n_jobs"):
                model.set_params(n_jobs=1)  # Threads add up a forest's votes in varying order.
            yield (model.predict_proba if hasattr(model, "predict_proba") else model.decision_function)(
                transform(unseen)
            )

    def search_folds(self, features: Array) -> int:
        return SEARCH_FOLDS

    def guess(self, task: Task) -> Tensor:
        task = with_fresh_draws(task, MOST_ROWS if task.victims.kind == "vectors" else EXACT_ROWS)
        own, victims = (features.cpu().numpy() for features in self.features(task))
        labels, classes = task.learn.labels[task.target.name], len(task.target.classes)

        def merits(candidates: list[Settings], rows: Array, held: Array) -> Array:
            found = self._scores(candidates, taken(own, rows), labels[rows], own[held], classes, final=False)
            return np.stack([one.argmax(axis=1) == labels[held] for one in found])[..., None]

        seed, folds = self.context.seed, self.search_folds(own)
        best = race(self.grid, task.learn.subjects, balanced(labels), seed, merits, self.costly, folds)
        return torch.from_numpy(next(self._scores(best, own, labels, victims, classes, final=True)))

    def _scores(
        self, candidates: list[Settings], own: Array, labels: Array, unseen: Array, classes: int, final: bool
    ) -> Iterator[Array]:
        """Class scores [M, classes]. A class that the training data lacks scores below all others."""
        present, dense = np.unique(labels, return_inverse=True)
        one_class = (np.ones((len(unseen), 1)) for _ in candidates)
        for known in self.answers(candidates, own, dense, unseen, final) if len(present) > 1 else one_class:
            known = np.stack([-known, known], axis=1) if known.ndim == 1 else known
            scores = np.full((len(unseen), classes), min(float(known.min()) - 1, 0.0))
            scores[:, present] = known
            yield scores


class GaussianSvm(GridSearched):
    """Its settings are `C`, the kernel's `reach`, and how many leading features it reads, as `count`."""

    def answers(
        self, candidates: list[Settings], own: Array, labels: Array, unseen: Array, final: bool
    ) -> Iterator[Array]:
        found: dict[int, Array] = {}
        for count in dict.fromkeys(one.get("count") for one in candidates):
            alike = {n: one for n, one in enumerate(candidates) if one.get("count") == count}
            rows, others = (np.asarray(one[:, :count], np.float32) for one in (own, unseen))
            settings = [(one["C"], one.get("reach", 1) / rows.shape[1]) for one in alike.values()]
            found.update(zip(alike, svm_margins(rows, labels, balanced(labels), others, settings, final), strict=True))
        return (found[n] for n in range(len(candidates)))
