"""Linear attackers on the frozen features of foundation models: of the release, or of what was restored from it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from privplat import Attack, Rows, Target, Task, hookimpl
from privplat.plugins.attacks import regression
from privplat.plugins.attacks.linkage import Cosine, Learned, Linkage, learned_map
from privplat.toolkit.draws import with_fresh_draws
from privplat.toolkit.heads import class_chances, ridge_head
from privplat.toolkit.views import LINKING_VIEWS, RESTORED_VIEWS, VIEWS, variations


class Frozen(Attack):
    variant = "frozen"
    releases: ClassVar[tuple[str, ...]] = ("vectors",)
    fresh_draws = 1  # Each costs a pass of the model.
    reads_plain = False

    def expand(self) -> Sequence[Self]:
        return [one for attack in super().expand() for one in variations(attack, VIEWS)]


class Naive(Frozen):
    variant = "frozen-naive"
    knows = "naive"
    reads_plain = True
    utility = False
    fresh_draws = 0

    def guess(self, task: Task) -> Tensor:
        assert task.learn_plain is not None
        return super().guess(replace(task, learn_release=task.learn_plain))  # type: ignore[safe-super]


class Restored(Naive):
    variant = "frozen-restored"

    restored_by: str | None = "inversion:strong"

    def expand(self) -> Sequence[Self]:
        return variations(self, RESTORED_VIEWS)


class Label(Frozen):
    """Ridge regression to the classes, from CLIP's or DINOv2's features of the release."""

    name = "attribute"
    targets = ("label",)

    def outputs(self, labels: NDArray[np.int64]) -> NDArray[np.float64]:
        return np.equal.outer(labels, np.unique(labels)).astype(float)

    def guess(self, task: Task) -> Tensor:
        task = with_fresh_draws(task)
        own, labels = task.learn, task.learn.labels[task.target.name]
        unseen, victims = ridge_head(
            task.learn_release, self.outputs(labels), own.subjects, task.victims, self.context.seed
        )
        return torch.from_numpy(class_chances(unseen, labels, victims, len(task.target.classes)))


class Ordinal(Label):
    """For classes in an order, such as grades: ridge regression to their place in it, from vectors or features."""

    variant = "ordinal"

    def suits(self, target: Target) -> bool:
        return target.ordered

    def expand(self) -> Sequence[Self]:
        return variations(self, [{}, *VIEWS])

    def outputs(self, labels: NDArray[np.int64]) -> NDArray[np.float64]:
        return labels[:, None].astype(float)


class NaiveLabel(Naive, Label):
    """The same, learned on the features of undefended images."""


class RestoredLabel(Restored, Label):
    """The naive one, on the images that inversion restored."""


class Quantity(Frozen, regression.Linear):
    """Ridge regression, from CLIP's or DINOv2's features of the release."""


class NaiveQuantity(Naive, Quantity):
    """The same, learned on the features of undefended images."""


class RestoredQuantity(Restored, Quantity):
    """The naive one, on the images that inversion restored."""


class Identity(Frozen, Linkage):
    """`cosine` or `learned`, whichever links the attacker's own subjects better, on CLIP's or DINOv2's features."""

    fresh_draws = 0

    def view_of_originals(self) -> str | None:
        return None if self.released_gallery() else self.view

    def learn(self, releases: Rows, subjects: np.ndarray) -> Iterator[None]:
        for metric in (Cosine(), Learned()):
            self._metric = metric.fresh(self.context)
            yield from self._metric.learn(releases, subjects)

    def embed(self, rows: Rows) -> Tensor:
        return self._metric.embed(rows)

    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return self._metric.similarity(probes, gallery)

    def as_released(self, task: Task, gallery: Rows) -> Rows:
        """What the defense does to the features is learned, since running it would cost a pass of the model."""
        own, change = task.learn.images, task.learn_release[:] - task.learn.images[:]
        moved = gallery[:] + learned_map(own, change, task.learn.subjects, self.context.seed)(gallery)
        return Rows(moved.cpu().numpy(), gallery.device)


class NaiveIdentity(Naive, Identity):
    """The same, learned on the features of undefended images, against an undefended gallery."""

    gallery: Literal["original"] = "original"

    def as_released(self, task: Task, gallery: Rows) -> Rows:
        return gallery


class RestoredIdentity(Restored, NaiveIdentity):
    """The naive one, on the images that inversion restored."""

    def expand(self) -> Sequence[Self]:
        return variations(self, LINKING_VIEWS)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    labels = [Label, Ordinal, NaiveLabel, RestoredLabel]
    return [*labels, Quantity, NaiveQuantity, RestoredQuantity, Identity, NaiveIdentity, RestoredIdentity]
