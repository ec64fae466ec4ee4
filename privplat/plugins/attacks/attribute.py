"""Attacks that read a label from a release. Aimed at a kept label, they measure utility."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from privplat import Attack, Task, hookimpl
from privplat.plugins.models.linear_head import LinearHead
from privplat.toolkit.batches import each
from privplat.toolkit.classifiers import GaussianSvm, Grid, GridSearched, Settings
from privplat.toolkit.draws import DRAWS, MOST_ROWS, with_fresh_draws
from privplat.toolkit.principal import EXACT_ROWS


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


class Logistic(Attack):
    """Logistic regression, on vectors or on pixels."""

    name = "attribute"
    variant = "linear"
    targets = ("label",)
    fresh_draws = DRAWS

    def guess(self, task: Task) -> Tensor:
        task = with_fresh_draws(task, MOST_ROWS if task.victims.kind == "vectors" else EXACT_ROWS)
        head = LinearHead().fresh(self.context)
        head.fit(replace(task.learn, images=task.learn_release, hide=(task.target,)))
        return each(head.apply, task.victims)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Svm, Forest, Logistic]
