"""The base of attribute attacks: a scikit-learn classifier, grid-searched on the attacker's own data."""

import warnings
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from joblib import Parallel, delayed
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid
from sklearn.utils.class_weight import compute_sample_weight
from torch import Tensor

from privplat.core.interface.classes import Attack
from privplat.core.interface.data import Array, Task
from privplat.core.interface.memory import taken
from privplat.toolkit.batches import each
from privplat.toolkit.draws import MOST_ROWS, with_fresh_draws
from privplat.toolkit.linear import Scaler, subject_folds
from privplat.toolkit.principal import EXACT_ROWS

SEARCH_FOLDS = 3

Grid = Mapping[str, Sequence[Any]]
Transform = Callable[[Array], Array]


class GridSearched(Attack):
    """Classes weigh the same in training, and settings are chosen by balanced accuracy on held-out subjects."""

    name = "attribute"
    targets: ClassVar[tuple[str, ...]] = ("label",)
    releases: ClassVar[tuple[str, ...]] = ("vectors",)
    grid: ClassVar[Grid]

    @abstractmethod
    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        """An unfitted classifier that takes sample weights. It uses one thread, unless it is the `final` one."""

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        """For the attacker's data, and for the victims."""
        scale = Scaler(task.learn_release)
        return each(scale, task.learn_release), each(scale, task.victims)

    def transform(self, settings: dict[str, Any], features: Array, labels: Array) -> Transform:
        """A change of features that depends on the settings, learned from the training part of each search."""
        return lambda rows: rows

    def guess(self, task: Task) -> Tensor:
        task = with_fresh_draws(task, MOST_ROWS if task.victims.kind == "vectors" else EXACT_ROWS)
        own, victims = (features.cpu().numpy() for features in self.features(task))
        labels, classes = task.learn.labels[task.target.name], len(task.target.classes)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # The search judges such a fit like any other.
            settings = self._search(own, labels, task.learn.subjects, classes)
            return torch.from_numpy(self._scores(settings, own, labels, victims, classes, final=True))

    def _search(self, features: Array, labels: Array, subjects: Array, classes: int) -> dict[str, Any]:
        # Not GridSearchCV, which copies the data into memory for each running trial: with eight threads its peak was
        # 1.6 times as high. Here all trials share each fold's rows, which lie in a file when they are large.
        candidates = list(ParameterGrid(dict(self.grid)))
        masks = subject_folds(subjects, SEARCH_FOLDS, self.context.seed)
        parts = [(taken(features, ~held), taken(features, held)) for held in masks]
        weights = compute_sample_weight("balanced", labels)

        def merit(settings: dict[str, Any], number: int, held: Array) -> float:
            own, unseen = parts[number]
            scores = self._scores(settings, own, labels[~held], unseen, classes, final=False)
            return float(weights[held] @ (scores.argmax(axis=1) == labels[held]))

        trials = (delayed(merit)(settings, *mask) for settings in candidates for mask in enumerate(masks))
        merits = Parallel(torch.get_num_threads(), require="sharedmem")(trials)
        return candidates[int(np.reshape(merits, (len(candidates), len(masks))).sum(axis=1).argmax())]

    def _scores(
        self, settings: dict[str, Any], features: Array, labels: Array, unseen: Array, classes: int, final: bool
    ) -> Array:
        """Class scores [M, classes]. A class that the training data lacks scores below all others."""
        present, dense = np.unique(labels, return_inverse=True)
        known = np.ones((len(unseen), 1))
        if len(present) > 1:
            transform = self.transform(settings, features, dense)
            features, unseen = transform(features), transform(unseen)
            model = self.estimator(settings, features.shape[1], final)
            model.fit(features, dense, sample_weight=compute_sample_weight("balanced", dense))
            if "n_jobs" in model.get_params() and final:
                model.set_params(n_jobs=1)  # Threads add up a forest's votes in varying order.
            known = model.predict_proba(unseen) if hasattr(model, "predict_proba") else model.decision_function(unseen)
            known = np.stack([-known, known], axis=1) if known.ndim == 1 else known
        scores = np.full((len(unseen), classes), min(known.min() - 1, 0.0))
        scores[:, present] = known
        return scores
