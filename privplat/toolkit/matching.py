"""The base of identity attacks that compare embeddings."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.interface.data import Rows, Task
from privplat.core.interface.sources import Array
from privplat.targets.pairs import Lineup, gallery_lineup
from privplat.toolkit.galleries import GalleryAttack


class Matcher(GalleryAttack):
    """Subclasses define `embed`."""

    knows: ClassVar[str] = "naive"
    trial_images: ClassVar[int] = 160

    _sign = 1

    @abstractmethod
    def embed(self, rows: Rows) -> Tensor:
        """[N, D]"""

    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        return F.normalize(probes) @ F.normalize(gallery).T

    def prepare(self, task: Task) -> None:
        auc, error = self.trial(task, task.learn_release if self.released_gallery() else task.learn.images)
        # A defense that makes people look least like themselves has not hidden them.
        self._sign = -1 if auc + 2 * error < 0.5 else 1

    def match(self, task: Task) -> Tensor:
        return self._sign * self.similarity(*map(self.embed, self.sides(task)))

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
        values = lineup.pairs(subjects[lineup.rows]).auc(_of_pairs(scores.cpu().numpy(), lineup))
        by_subject = np.bincount(subjects[lineup.rows], values - values.mean())
        return float(values.mean()), float(np.linalg.norm(by_subject) / len(values))


def _of_pairs(matrix: Array, lineup: Lineup) -> Array:
    """The lineup's pairs, out of all sorted probes by the whole sorted gallery."""
    return np.take_along_axis(matrix, np.searchsorted(np.sort(lineup.gallery), lineup.columns()), 1).ravel()
