"""Distances, and a support vector machine with a Gaussian kernel whose cost stops growing with the data's square."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface.sources import Array
from privplat.toolkit.batches import each
from privplat.toolkit.logistic import LogisticPath

EXACT_ROWS = 4000
LANDMARKS, SEARCH_LANDMARKS = 2000, 500
_BLOCK = 2048


def squared_distances(rows: Tensor, others: Tensor) -> Tensor:
    lengths = torch.linalg.vector_norm(others, dim=1).square()
    return (rows @ others.T).mul_(-2).add_(lengths).add_(rows.square().sum(1, keepdim=True)).clamp_(min=0)


def nearest(rows: Array, others: Array, count: int, cosine: bool) -> Array:
    """For each row, the places of so many `others`, the nearest first."""
    known = torch.from_numpy(others)
    lengths = torch.linalg.vector_norm(known, dim=1).clamp(min=1e-30)

    def best(batch: Tensor) -> Tensor:
        products = batch @ known.T
        return (products.div_(lengths) if cosine else products.sub_(lengths**2 / 2)).topk(min(count, len(known)))[1]

    return each(best, torch.from_numpy(rows), size=256).numpy()


def svm_margins(
    own: Array, labels: Array, weights: Array, unseen: Array, settings: Sequence[tuple[float, float]], final: bool
) -> Iterator[Array]:
    """For each C and gamma: libsvm's up to `EXACT_ROWS`. Beyond, a linear model of the kernel with some landmarks."""
    rows, others = torch.from_numpy(own), torch.from_numpy(unseen)
    if len(own) <= EXACT_ROWS:
        from sklearn.svm import SVC

        inner, outer = squared_distances(rows, rows), each(lambda x: squared_distances(x, rows), others, size=_BLOCK)
        for C, gamma in settings:
            model = SVC(C=C, kernel="precomputed").fit(_kernel(inner, gamma), labels, sample_weight=weights)
            yield np.concatenate([model.decision_function(_kernel(part, gamma)) for part in outer.split(_BLOCK)])
        return
    # Drawn by weight, so that a rare class has its share.
    count = LANDMARKS if final else SEARCH_LANDMARKS
    landmarks = rows[np.random.default_rng(0).choice(len(own), count, replace=False, p=weights / weights.sum())]
    margins: dict[tuple[float, float], Array] = {}
    for gamma in dict.fromkeys(gamma for _, gamma in settings):
        strengths = sorted(C for C, other in settings if other == gamma)
        found = _nystroem(rows, labels, weights, others, landmarks, gamma, strengths)
        margins |= {(C, gamma): one for C, one in zip(strengths, found, strict=True)}
    yield from (margins[one] for one in settings)


def _kernel(distances: Tensor, gamma: float) -> Array:
    return (distances * -gamma).clamp_(min=-60).exp_().numpy()  # Subnormal floats would make the products slow.


def _nystroem(
    rows: Tensor, labels: Array, weights: Array, others: Tensor, landmarks: Tensor, gamma: float, path: list[float]
) -> Iterator[Array]:
    among = _kernel(squared_distances(landmarks, landmarks), gamma)
    energy, axes = (one.numpy() for one in torch.linalg.eigh(torch.from_numpy(among)))
    real, centre = energy > 1e-7 * energy[-1], among.mean(axis=0)

    def features(batch: Tensor) -> Tensor:
        return torch.from_numpy(_kernel(squared_distances(batch, landmarks), gamma) - centre)

    own, model = each(features, rows, size=_BLOCK).numpy(), LogisticPath(1, axes[:, real] / np.sqrt(energy[real]))
    for C in path:
        model.C = (
            4 * C
        )  # The logistic loss is the hinge, smoothed, and gives its margin at about this many times the C.
        model.fit(own, labels, weights)
        yield np.concatenate([model.decision_function(features(part).numpy()) for part in others.split(_BLOCK)])
