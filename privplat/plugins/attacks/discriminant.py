"""On large data `attribute:linear` works in a part of the release's directions. This looks in all of them."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.toolkit.batches import each, mean_of
from privplat.toolkit.linear import COARSE_SIDE, Scaler, exact_ridge, subject_folds
from privplat.toolkit.principal import is_exact

PENALTIES = (100, 1, 1e-2, 1e-4, 1e-8)
"""From nearly the nearest class mean, down to where a faint mixture of coordinates counts as much as any."""
SCREENED = (1, 16, 256)
"""How many of the most telling coordinates are also tried alone. Among thousands, a few would drown."""


class Discriminant(Attack):
    """A regularised linear discriminant, of every coordinate or of the most telling ones."""

    name = "attribute"
    variant = "discriminant"
    targets = ("label",)
    utility = False

    def guess(self, task: Task) -> Tensor:
        own, labels = task.learn_release, task.learn.labels[task.target.name]
        if is_exact(len(own), own[:1].numel()) and (own.kind == "vectors" or own.shape[-1] <= COARSE_SIDE):
            raise NotApplicable
        held = subject_folds(task.learn.subjects, 8, self.context.seed)[0]
        learn, present = own.take(~held), np.unique(labels[~held])
        members, unseen = (
            F.one_hot(torch.as_tensor(labels[part], device=own.device), len(task.target.classes))[:, present].double()
            for part in (~held, held)
        )
        scale = Scaler(learn)
        weights = _candidates(learn, scale, members / members.mean(0) - 1)

        def project(rows: Rows) -> Tensor:
            return each(lambda batch: torch.einsum("nd,kdc->knc", scale(batch), weights).transpose(0, 1), rows)

        # A class's threshold is half its own mean score. Fitted rows overstate it, and serve only if none is held.
        trial = project(own.take(held))
        fitted = (project(learn) * members[:, None]).sum(0) / members.sum(0)
        middles = ((trial * unseen[:, None]).sum(0) + fitted * (unseen.sum(0) == 0)) / unseen.sum(0).clamp(min=1) / 2
        right = unseen.gather(1, (trial - middles).argmax(2))
        best = int((right / (unseen @ unseen.sum(0)).clamp(min=1)[:, None]).sum(0).argmax())
        known = project(task.victims)[:, best] - middles[best]
        scores = known.new_full((len(known), len(task.target.classes)), known.min().item() - 1)
        return scores.index_copy(1, torch.as_tensor(present, device=own.device), known)


def _candidates(rows: Rows, scale: Scaler, contrasts: Tensor) -> Tensor:
    """Weights [candidates, D, classes]. Regressing on `contrasts` whitens the class means."""
    spread = mean_of(lambda batch: scale(batch).square(), rows).sqrt().clamp(min=1e-30)
    covariance = mean_of(lambda batch, part: (scale(batch).T @ part)[None], rows, contrasts)
    telling = (covariance / contrasts.std(0).clamp(min=1e-30)).square().sum(1).div(spread**2).argsort(descending=True)

    def standardised(columns: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda batch: scale(batch)[:, columns] / spread[columns]  # Pixels too, which `scale` treats alike.

    candidates = []
    for columns in (telling[:count] for count in SCREENED):
        few = exact_ridge(rows, standardised(columns), contrasts, [1e-4]) / spread[columns, None]
        candidates.append(few.new_zeros(1, *covariance.shape).index_copy(1, columns, few))
    return torch.cat([*candidates, exact_ridge(rows, scale, contrasts, PENALTIES)])


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Discriminant]
