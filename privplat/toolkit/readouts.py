"""Linear readings of a label from features, for a defense that goes on to learn from them.

On its own training rows a reading is too good. So each comes with what it gives for them when it has not seen their
subject, which is how it will be on new people.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.interface.data import Examples
from privplat.core.interface.sources import Array
from privplat.errors import InputError
from privplat.targets.base import Target
from privplat.toolkit.linear import Scaler, exact_ridge, subject_folds

PENALTIES = (3, 0.5, 0.1, 0.01)
SHRINKAGE = 0.1


def read(features: Tensor, weights: Tensor) -> Tensor:
    """`weights` [1 + D, K] have the biases first."""
    return (features.double() @ weights[1:] + weights[0]).float()


def ridge(features: Tensor, outputs: Tensor, subjects: Array, seed: int) -> tuple[Tensor, Tensor]:
    """The weights, and the held-out outputs. Rows whose outputs are NaN teach nothing."""
    known, scale = ~outputs.isnan().any(1), Scaler(features)
    mean = outputs[known].double().mean(0)

    def fitted(rows: Tensor, penalties: tuple[float, ...]) -> Tensor:
        return exact_ridge(features[rows], scale, outputs[rows] - mean, penalties)

    unseen = features.new_zeros(len(PENALTIES), *outputs.shape, dtype=torch.float64)
    for held in (torch.as_tensor(mask, device=features.device) for mask in subject_folds(subjects, 5, seed)):
        if (known & ~held).any():
            unseen[:, held] = scale(features[held]) @ fitted(known & ~held, PENALTIES)
    best = int((unseen + mean - outputs)[:, known].square().sum((1, 2)).argmin())
    slopes = fitted(known, PENALTIES[best : best + 1])[0] / scale.scale[:, None]
    return torch.cat([(mean - scale.mean @ slopes)[None], slopes]), (unseen[best] + mean).float()


def class_outputs(data: Examples, target: Target) -> Tensor:
    """What to regress on: each class's indicator, and the class's place if they stand in an order."""
    labels = data.column(target)
    if len(labels[labels >= 0].unique()) < 2:
        raise InputError(f"the defender's images have fewer than two classes of {target.name}")
    outputs = F.one_hot(labels.clamp(min=0), len(target.classes)).double()
    outputs = torch.cat([outputs, labels[:, None]], 1) if target.ordered else outputs
    return outputs.where(labels[:, None] >= 0, torch.nan)


def discriminant(outputs: Tensor, labels: Tensor, classes: int, prior: float) -> Tensor:
    """Weights from a regression's outputs to logits. A class's share counts to the power `prior`, so 0 evens them."""
    outputs, members = outputs[labels >= 0].double(), F.one_hot(labels[labels >= 0], classes).double()
    counts = members.sum(0)
    means = members.T @ outputs / counts.clamp(min=1)[:, None]
    within = torch.atleast_2d((outputs - members @ means).T.cov(correction=0))
    within += (SHRINKAGE * within.diagonal().mean() + 1e-12) * torch.eye(len(within), device=within.device)
    slopes = torch.linalg.solve(within, means.T)
    bias = torch.where(counts > 0, prior * counts.clamp(min=1).log() - (means.T * slopes).sum(0) / 2, -1e6)
    return torch.cat([bias[None], slopes])


def chained(first: Tensor, second: Tensor) -> Tensor:
    """The weights of one reading after the other."""
    joint = first @ second[1:]
    return torch.cat([joint[:1] + second[:1], joint[1:]])


def logits(features: Tensor, data: Examples, target: Target, seed: int, prior: float = 0) -> tuple[Tensor, Tensor]:
    """Of a label: the weights, and the held-out logits."""
    weights, unseen = ridge(features, class_outputs(data, target), data.subjects, seed)
    head = discriminant(unseen, data.column(target), len(target.classes), prior)
    return chained(weights, head), read(unseen, head)


def winners(scores: Tensor, widths: list[int]) -> Tensor:
    """For several labels side by side: 1 for each one's best class, and 0 for the others."""
    parts = [F.one_hot(part.argmax(1), part.shape[1]) for part in scores.split(widths, 1)] if widths else []
    return torch.cat([scores[:, :0], *(part.to(scores) for part in parts)], 1)


def side_by_side(readings: list[tuple[Tensor, Tensor]], features: Tensor) -> tuple[Tensor, Tensor]:
    """Several readings as one. There may be none."""
    empty = features.new_zeros(1 + features.shape[1], 0, dtype=torch.float64), features[:, :0]
    weights, unseen = zip(empty, *readings, strict=True)
    return torch.cat(weights, 1), torch.cat(unseen, 1)
