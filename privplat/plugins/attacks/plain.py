"""Shallow naive attackers. They know the clean images or the encoder's clean vectors, and nothing of the defense."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar, Literal

from torch import Tensor

from privplat import Attack, Model, Rows, Target, Task, hookimpl
from privplat.plugins.attacks.inversion.linear import Linear
from privplat.plugins.models.linear_head import LinearHead
from privplat.toolkit.batches import each
from privplat.toolkit.matching import Matcher


class Plain(Attack):
    variant = "plain"
    releases: ClassVar[tuple[str, ...]] = ("vectors",)
    knows = "naive"
    utility = False
    fresh_draws = 0


class PlainLabel(Plain):
    """Logistic regression, learned on undefended pixels, or on the vectors before the rest of the chain."""

    name = "attribute"
    targets = ("label",)
    releases = ("images", "vectors")
    models_learn_plain = True

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"head": LinearHead()}

    def guess(self, task: Task) -> Tensor:
        return each(self.models["head"].apply, task.victims)


class PlainPixels(Plain, Linear):
    """Ridge regression, learned on the vectors as they were before the rest of the chain."""

    def guess(self, task: Task) -> Tensor:
        assert task.learn_plain is not None
        return Linear.guess(self, replace(task, learn_release=task.learn_plain))


class PlainIdentity(Plain, Matcher):
    """The cosine of released vectors as they are."""

    gallery: Literal["released"] = "released"

    def embed(self, rows: Rows) -> Tensor:
        return rows[:].double()


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [PlainLabel, PlainPixels, PlainIdentity]
