"""What a code is trained for. A batch is two photos of each of some people: rows 2 n and 2 n + 1."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from privplat import Examples, Target

WIDTHS = (0.25, 0.5, 1, 2)
"""Of the Gaussian kernels, in squared distance for each coordinate."""
RANGES = 5


def kernel(code: Tensor) -> Tensor:
    lengths = code.square().sum(1)
    distances = (lengths[:, None] + lengths - 2 * code @ code.T) / code.shape[1]
    return torch.stack([(-distances / (2 * width)).exp() for width in WIDTHS]).sum(0)


def dependence(alike: Tensor, classes: Tensor) -> Tensor:
    """The squared MMD between two classes, or its mean over more. A person's own pairs are left out of it."""
    members = F.one_hot(classes + 1)[:, 1:].float()
    shares = (members / members.sum(0).clamp(min=1))[:, members.sum(0) > 1]
    contrasts, person = shares - shares.mean(1, keepdim=True), torch.arange(len(alike), device=alike.device) // 2
    return 4 * ((alike * (person[:, None] != person)) @ contrasts * contrasts).sum() / max(1, shares.shape[1])


def linkage(alike: Tensor, paired: Tensor) -> Tensor:
    """By how much one person's two codes are more alike than strangers'."""
    across = alike[::2, 1::2]
    return ((across.diagonal() - across.mean()) * paired).sum().abs() / paired.sum().clamp(min=1) / len(WIDTHS)


def classes_of(data: Examples, target: Target) -> Tensor:
    """A quantity is cut into ranges of equal count."""
    values = data.column(target)
    if not values.is_floating_point():
        return values
    ends = np.nanquantile(data.labels[target.name], np.arange(1, RANGES) / RANGES)
    return torch.bucketize(values, values.new_tensor(ends)).where(~values.isnan(), -1)


class Use(nn.Module):
    """The loss of a linear reader of one kept target. With no column or identity, it is that of the whole input."""

    def __init__(self, target: Target | None, data: Examples, inputs: Tensor, dims: int) -> None:
        super().__init__()
        self._kind = target.kind if target else "pixels"
        self._truth = inputs / inputs.square().mean().sqrt().clamp(min=1e-12)
        if target and self._kind == "label":
            self._truth = data.column(target)
            counts = self._truth[self._truth >= 0].bincount(minlength=len(target.classes))
            self._weights = 1 / counts.clamp(min=1)
        elif target and self._kind == "quantity":
            self._truth = standard_scores(data, target)
        outputs = len(target.classes) if target and self._kind == "label" else self._truth.shape[1]
        self.head, self.sharpness = nn.Linear(dims, outputs), nn.Parameter(torch.tensor(0.3))

    def forward(self, code: Tensor, rows: Tensor, paired: Tensor) -> Tensor:
        if self._kind == "identity":  # A smooth 1 - AUC.
            scores = -self.sharpness * (code[::2, None] - code[1::2]).square().sum(2)
            return (F.softplus(scores - scores.diagonal()[:, None]).mean(1) * paired).sum() / paired.sum().clamp(min=1)
        truth = self._truth[rows]
        if self._kind == "label":
            return F.cross_entropy(self.head(code), truth, self._weights, ignore_index=-1).nan_to_num()
        return ((self.head(code) - truth.nan_to_num()).square() * ~truth.isnan()).mean()


def standard_scores(data: Examples, target: Target) -> Tensor:
    """[N, 1], with NaN where the quantity is missing."""
    values = data.labels[target.name]
    return data.column(target).new_tensor((values - np.nanmean(values)) / (np.nanstd(values) or 1))[:, None]
