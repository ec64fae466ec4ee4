"""For data so large that `attribute:linear` works in a part of the release's directions: this looks in all of them."""

import numpy as np
import torch
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.toolkit.batches import each
from privplat.toolkit.linear import Scaler, means_by_group, subject_folds
from privplat.toolkit.principal import Span, is_exact

DAMPED = (0, 16, 128, 1024)
"""How many of the widest axes are scaled down to the width of the next."""


class Discriminant(Attack):
    """The nearest class mean, with the widest principal axes damped: a linear discriminant of every coordinate."""

    name = "attribute"
    variant = "discriminant"
    targets = ("label",)
    utility = False

    def guess(self, task: Task) -> Tensor:
        own, labels = task.learn_release, task.learn.labels[task.target.name]
        if is_exact(len(own), own[:1].numel()):
            raise NotApplicable
        scale = Scaler(own)
        span = Span(own, scale, DAMPED[-1] + 1)

        def scores(learn: np.ndarray, rows: Rows) -> list[Tensor]:
            """For each number of damped axes. A class that it never saw scores below all others."""
            present, means = np.unique(labels[learn]), scale(means_by_group(own.take(learn), labels[learn])[0])
            floors = span.spread[[min(count, len(span.spread) - 1) for count in DAMPED], None]
            damping = (1 - (floors / span.spread.clamp(min=1e-30)) ** 2).clamp(min=0)
            weights = means - (means @ span.axes * damping[:, None]) @ span.axes.T
            known = each(lambda batch: torch.einsum("nd,kcd->nkc", scale(batch), weights), rows)
            known = known - (weights * means).sum(2) / 2
            every = known.new_full((*known.shape[:2], len(task.target.classes)), known.min().item() - 1)
            return list(every.index_copy(2, torch.as_tensor(present, device=every.device), known).unbind(1))

        held = subject_folds(task.learn.subjects, 4, self.context.seed)[0]
        worth = 1 / np.bincount(labels)[labels[held]]
        merits = [worth @ (one.argmax(1).cpu().numpy() == labels[held]) for one in scores(~held, own.take(held))]
        return scores(np.ones_like(held), task.victims)[int(np.argmax(merits))]


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Discriminant]
