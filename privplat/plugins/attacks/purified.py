"""Naive attackers who first wash the release: by JPEG, a blur or resizing, whichever helps on their own releases."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import numpy as np
from torch import Tensor

from privplat import Attack, Rows, Task, hookimpl
from privplat.plugins.attacks.attribute_images import Naive, OwnModel, own_model
from privplat.plugins.attacks.matcher import Trained
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.batches import each
from privplat.toolkit.purifying import Purifier, Purifying

TRIAL_IMAGES_OF_A_CLASS = 64


def _classified(attack: Purifying, classify: Callable[[Tensor], Tensor], task: Task) -> Tensor:
    labels = task.learn.labels[task.target.name]
    picks = [
        np.random.permutation(np.flatnonzero(labels == one))[:TRIAL_IMAGES_OF_A_CLASS] for one in np.unique(labels)
    ]

    def scores(purify: Purifier, rows: Rows) -> Tensor:
        return outputs_of(lambda images: classify(purify(images)), rows).softmax(1)

    def merit(purify: Purifier) -> float:
        return sum(scores(purify, task.learn_release.take(rows))[:, labels[rows[0]]].mean().item() for rows in picks)

    return scores(attack.purifier(merit), task.victims)


class PurifiedNaive(Purifying, Naive):
    """The naive classifier, after JPEG, a blur or resizing."""

    variant = "purified"

    def guess(self, task: Task) -> Tensor:
        return _classified(self, self.models["classifier"].apply, task)


class PurifiedOwnModel(Purifying, OwnModel):
    """The classifier that the defense was tuned against, after JPEG, a blur or resizing."""

    variant = "purified-own-model"

    def guess(self, task: Task) -> Tensor:
        return _classified(self, own_model(task), task)


class PurifiedMatcher(Purifying, Trained):
    """The trained matcher, after JPEG, a blur or resizing of the releases, against an undefended gallery."""

    variant = "purified"

    gallery: Literal["original"] = "original"

    def prepare(self, task: Task) -> None:
        def purified(purify: Purifier) -> Task:
            return replace(task, learn_release=_purified_rows(purify, task.learn_release))

        self._purify = self.purifier(lambda purify: self.trial(purified(purify), task.learn.images)[0])
        super().prepare(purified(self._purify))

    def sides(self, task: Task) -> tuple[Rows, Rows]:
        return super().sides(replace(task, victims=_purified_rows(self._purify, task.victims)))


def _purified_rows(purify: Purifier, rows: Rows) -> Rows:
    return Rows(each(purify, rows).cpu().numpy(), rows.device)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [PurifiedNaive, PurifiedOwnModel, PurifiedMatcher]
