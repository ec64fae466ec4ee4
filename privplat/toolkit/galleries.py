"""The base of identity attacks that meet both kinds of gallery."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from torch import Tensor

from privplat.core.interface.classes import Attack
from privplat.core.interface.data import Rows, Task
from privplat.core.interface.sources import Array

PHOTOS = 4


class GalleryAttack(Attack):
    """Released probes meet an undefended gallery, and a released one."""

    name = "matcher"
    targets = ("identity",)
    releases: ClassVar[tuple[str, ...]] = ("images",)

    gallery: Literal["both", "original", "released"] = "both"

    _prepared = False

    @abstractmethod
    def prepare(self, task: Task) -> None:
        """Learn from the attacker's own data. It is called once, before the first lineup."""

    @abstractmethod
    def match(self, task: Task) -> Tensor:
        """[probes, gallery]"""

    def expand(self) -> Sequence[Self]:
        galleries = ("original", "released") if self.gallery == "both" else (self.gallery,)
        return [type(self)(**self.parameters | {"gallery": one}) for one in galleries]

    def released_gallery(self) -> bool:
        return self.gallery == "released"

    def guess(self, task: Task) -> Tensor:
        if not self._prepared:
            self.prepare(task)
            self._prepared = True
        return self.match(task)

    def sides(self, task: Task) -> tuple[Rows, Rows]:
        """The probes and the gallery, as they are to be compared."""
        assert task.gallery is not None
        return task.victims, task.gallery


def own_sample(subjects: Array, count: int, seed: int) -> Array:
    """Up to `count` rows in random order, with a few photos of each person. People with only one are taken last."""
    rng = np.random.default_rng(seed)
    _, person, photos = np.unique(subjects, return_inverse=True, return_counts=True)
    order = np.lexsort([rng.random(len(person)), rng.permutation(len(photos))[person], photos[person] == 1])
    starts = np.zeros(len(photos), int)
    starts[person[order][::-1]] = np.arange(len(order))[::-1]
    return rng.permutation(order[np.arange(len(order)) - starts[person[order]] < PHOTOS][:count])
