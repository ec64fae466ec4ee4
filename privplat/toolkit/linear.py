"""Linear tools for attackers: scaling a release, and ridge regression that chooses its own penalty."""

import numpy as np
import torch
from torch import Tensor

from privplat.core.data import Array
from privplat.toolkit.principal import principal_axes

PENALTIES = [10 ** (exponent / 2) for exponent in range(-18, 7)]
"""Relative to the mean eigenvalue of the features. They reach low, since a leak can lie in a faint direction."""


def subject_folds(subjects: Array, folds: int, seed: int) -> list[Array]:
    """Masks that hold out whole subjects, for choosing settings. Images stand in if there is one subject only."""
    _, subject = np.unique(subjects, return_inverse=True)
    if subject.max() == 0:
        subject = np.arange(len(subjects))
    fold = (np.random.default_rng(seed).permutation(subject.max() + 1) % folds)[subject]
    return [fold == number for number in np.unique(fold)] if len(subjects) > 1 else []


def group_means(values: Tensor, groups: Array) -> Tensor:
    """Each row replaced by the mean of its group's rows."""
    index = torch.as_tensor(np.unique(groups, return_inverse=True)[1], device=values.device)
    sums = values.new_zeros(int(index.max()) + 1, *values.shape[1:]).index_add_(0, index, values)
    return (sums / index.bincount().view(-1, *[1] * (values.ndim - 1)))[index]


class Scaler:
    """Flattens and centres releases, in float64.

    Each coordinate of a vector gets unit variance, so that a defense hides nothing by shrinking one. Pixels share one
    scale, which keeps the noise of a black border small.
    """

    def __init__(self, values: Tensor) -> None:
        flat = values.flatten(1).double()
        self.mean, variance = flat.mean(0), flat.var(0, correction=0)
        lowest, highest = flat.amin(0), flat.amax(0)
        if values.ndim == 2:
            # A coordinate that barely moved in the attacker's data must not swamp the others when it does move.
            self.lowest, self.highest = lowest - (highest - lowest), highest + (highest - lowest)
        else:
            variance, self.lowest, self.highest = variance.mean(), torch.zeros_like(lowest), torch.ones_like(highest)
        self.scale = torch.where(variance > 0, variance.sqrt(), 1)

    def __call__(self, values: Tensor) -> Tensor:
        return (values.flatten(1).double().clamp(self.lowest, self.highest) - self.mean) / self.scale


def row_space(matrix: Tensor) -> Tensor:
    """An orthonormal basis [D, r] of a matrix's rows. Linear models lose nothing by working in it."""
    return principal_axes(matrix, len(matrix))[0]


class Ridge:
    """Ridge regression from features [N, D] to outputs [N, P], with the penalty chosen on held-out subjects.

    Predicting the mean is among the choices, so features that say nothing cost nothing.
    """

    def __init__(self, features: Tensor, outputs: Tensor, held_out: list[Tensor]) -> None:
        outputs = outputs.double()
        self.feature_mean, self.output_mean = features.mean(0), outputs.mean(0)
        features, outputs = features - self.feature_mean, outputs - self.output_mean
        unit = features.square().sum().item() / min(features.shape) or 1.0
        penalties = features.new_tensor([*PENALTIES, torch.inf]) * unit

        # Errors keep their size in the outputs' row space, which is at most N wide.
        narrow = outputs @ row_space(outputs)
        errors = torch.zeros_like(penalties)
        for mask in held_out:
            errors += _held_out_errors(features[~mask], narrow[~mask], features[mask], narrow[mask], penalties)
        best = int(errors.argmin()) if held_out else -1
        self.error = errors[best].item() / outputs.numel()
        """The mean squared error on held-out subjects."""
        self.penalty = penalties[best].item()
        left, singular, right = torch.linalg.svd(features, full_matrices=False)
        self.weights = (right.T * (singular / (singular**2 + self.penalty))) @ (left.T @ outputs)

    def __call__(self, features: Tensor) -> Tensor:
        return ((features - self.feature_mean) @ self.weights + self.output_mean).float()


def _held_out_errors(x: Tensor, y: Tensor, held_x: Tensor, held_y: Tensor, penalties: Tensor) -> Tensor:
    left, singular, right = torch.linalg.svd(x - x.mean(0), full_matrices=False)
    rotated, projected, wanted = (held_x - x.mean(0)) @ right.T, left.T @ (y - y.mean(0)), held_y - y.mean(0)
    shrinkage = singular / (singular**2 + penalties[:, None])
    return torch.stack([((rotated * factors) @ projected - wanted).square().sum() for factors in shrinkage])
