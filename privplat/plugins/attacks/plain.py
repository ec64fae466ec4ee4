"""Shallow naive attackers. They know the clean images or the encoder's clean vectors, and nothing of the defense."""

from dataclasses import replace
from typing import ClassVar, Literal

from torch import Tensor

from privplat import Attack, Rows, Task, hookimpl
from privplat.plugins.attacks.attribute import Logistic
from privplat.plugins.attacks.inversion.linear import Linear
from privplat.toolkit.matching import Matcher


class Plain(Attack):
    variant = "plain"
    releases: ClassVar[tuple[str, ...]] = ("vectors",)
    knows = "naive"
    utility = False
    fresh_draws = 0


def _undefended(task: Task) -> Task:
    assert task.learn_plain is not None
    return replace(task, learn_release=task.learn_plain)


class PlainLabel(Plain, Logistic):
    """Logistic regression, learned on undefended pixels, or on the vectors before the rest of the chain."""

    releases = ("images", "vectors")

    def guess(self, task: Task) -> Tensor:
        return Logistic.guess(self, _undefended(task))


class PlainPixels(Plain, Linear):
    """Ridge regression, learned on the vectors as they were before the rest of the chain."""

    def guess(self, task: Task) -> Tensor:
        return Linear.guess(self, _undefended(task))


class PlainIdentity(Plain, Matcher):
    """The cosine of released vectors as they are."""

    gallery: Literal["released"] = "released"

    def embed(self, rows: Rows) -> Tensor:
        return rows[:].double()


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [PlainLabel, PlainPixels, PlainIdentity]
