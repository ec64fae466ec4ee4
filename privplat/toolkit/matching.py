"""The base of identity attacks that compare embeddings."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.data import Rows, Task
from privplat.core.interfaces import Attack
from privplat.core.pairs import gallery_lineup


class Matcher(Attack):
    """Subclasses define `embed`. Released probes meet an undefended gallery, and a released one."""

    name = "matcher"
    targets = ("identity",)
    releases: ClassVar[tuple[str, ...]] = ("images",)
    knows: ClassVar[str] = "naive"
    trial_images: ClassVar[int] = 160

    gallery: Literal["both", "original", "released"] = "both"

    @abstractmethod
    def embed(self, rows: Rows) -> Tensor:
        """[N, D]"""

    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return F.normalize(probes) @ F.normalize(gallery).T

    def expand(self) -> Sequence[Self]:
        sides = ("original", "released") if self.gallery == "both" else (self.gallery,)
        return [type(self)(**self.parameters | {"gallery": side}) for side in sides]

    def released_gallery(self) -> bool:
        return self.gallery == "released"

    def guess(self, task: Task) -> Tensor:
        assert task.gallery is not None
        auc, error = self.trial(task, task.learn_release if self.released_gallery() else task.learn.images)
        # A defense that makes people look least like themselves has not hidden them.
        sign = -1 if auc + 2 * error < 0.5 else 1
        return sign * self.similarity(self.embed(task.victims), self.embed(task.gallery))

    def trial(self, task: Task, gallery: Rows) -> tuple[float, float]:
        """The AUC on some of the attacker's own subjects, and its standard error."""
        subjects = task.learn.subjects
        rng = np.random.default_rng(self.context.seed)
        alone = np.bincount(subjects)[subjects] == 1
        place = rng.permutation(subjects.max() + 1)[subjects]
        lineup = gallery_lineup(rng.permutation(np.lexsort([place, alone])[: self.trial_images]), subjects)
        if not len(lineup.probes) or len(lineup.gallery) < 2:
            return 0.5, np.inf
        probes = self.embed(task.learn_release.take(np.sort(lineup.probes)))
        with torch.no_grad():
            scores = self.similarity(probes, self.embed(gallery.take(np.sort(lineup.gallery))))
        values = lineup.pairs(subjects[lineup.rows]).auc(scores.cpu().numpy().ravel())
        by_subject = np.bincount(subjects[lineup.rows], values - values.mean())
        return float(values.mean()), float(np.linalg.norm(by_subject) / len(values))
