"""Logistic regression on pixels or vectors, as a model, so that one fit can serve many attacks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat import Examples, Model
from privplat.toolkit.batches import each
from privplat.toolkit.classifiers import balanced
from privplat.toolkit.linear import COARSE_SIDE, Scaler
from privplat.toolkit.logistic import LogisticPath
from privplat.toolkit.principal import Span
from privplat.toolkit.resolution import shrunk
from privplat.toolkit.search import Settings, race

WHITENED = "whitened"
"""With every direction scaled to one variance, for a label that lies in a faint mixture of coordinates."""
GRID = {"C": [1, 0.01, 100, 10_000, WHITENED]}
UNSEEN_LOGIT = -1e6


class LinearHead(Model):
    """The chances of the hidden label's classes, which weigh the same. The penalty is chosen on held-out subjects."""

    name = "linear-head"

    def fit(self, data: Examples) -> None:
        scale, labels, classes = Scaler(data.images, COARSE_SIDE), data.labels[data.hide[0].name], data.hide[0].classes
        span = Span(data.images, scale)
        unit = len(span.axes) ** 0.5  # Rows of about unit length, whatever the release's width.
        own = each(lambda batch: (span(batch) / unit).float(), data.images, size=256).cpu().numpy()

        def merits(candidates: list[Settings], rows: np.ndarray, held: np.ndarray) -> np.ndarray:
            heads, unseen = _heads(candidates, own[rows], labels[rows], len(classes)), own[held]
            right = [(unseen @ one[:-1].astype(np.float32) + one[-1]).argmax(axis=1) == labels[held] for one in heads]
            return np.stack(right)[..., None]

        best = race(GRID, data.subjects, balanced(labels), self.context.seed, merits)
        (head,) = _heads(best, own, labels, len(classes))
        self.lowest, self.highest, self.mean = scale.lowest, scale.highest, scale.mean
        self.slopes = span.axes @ self.mean.new_tensor(head[:-1]) / (unit * scale.scale.view(-1, 1))
        self.bias = self.mean.new_tensor(head[-1])

    def apply(self, images: Tensor) -> Tensor:
        flat = (shrunk(images, COARSE_SIDE) if images.ndim == 4 else images).flatten(1).double()
        return ((flat.clamp(self.lowest, self.highest) - self.mean) @ self.slopes + self.bias).softmax(1)


def _heads(candidates: list[Settings], own: np.ndarray, labels: np.ndarray, classes: int) -> list[np.ndarray]:
    """For each: [features + 1, classes], with the biases last. Each penalty starts from the one before."""
    present, dense = np.unique(labels, return_inverse=True)
    strengths, path, found = [one["C"] for one in candidates], LogisticPath(1), dict[Any, np.ndarray]()
    for strength in sorted(strengths, key=lambda one: np.inf if one == WHITENED else one):
        if strength == WHITENED:
            path = LogisticPath(0.1 / (torch.from_numpy(own).var(0, correction=0).double().numpy() + 1e-60))
        else:
            path.C = strength
        found[strength] = head = np.zeros((own.shape[1] + 1, classes))
        head[-1] = UNSEEN_LOGIT
        head[:, present] = path.fit(own, dense, balanced(dense)).head if len(present) > 1 else 0
    return [found[one] for one in strengths]
