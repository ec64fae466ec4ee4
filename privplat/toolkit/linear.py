"""Linear tools for attackers: scaling a release, and ridge regression that chooses its own penalty."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface.sources import Array
from privplat.toolkit.batches import Data, batches, blank_tensor, each, fitting, mean_of
from privplat.toolkit.principal import EXACT_ROWS, column_gram
from privplat.toolkit.resolution import shrunk

COARSE_SIDE = 64
"""Enough for an attacker that works in the principal components of some thousands of images, which are all coarse."""
PENALTIES = [10 ** (exponent / 2) for exponent in range(-18, 7)]
"""Relative to the mean eigenvalue of the features. They reach low, since a leak can lie in a faint direction."""


def subject_folds(subjects: Array, folds: int, seed: int) -> list[Array]:
    """Masks that hold out whole subjects, for choosing settings. Images stand in if there is one subject only."""
    _, subject = np.unique(subjects, return_inverse=True)
    if subject.max() == 0:
        subject = np.arange(len(subjects))
    fold = (np.random.default_rng(seed).permutation(subject.max() + 1) % folds)[subject]
    return [fold == number for number in np.unique(fold)] if len(subjects) > 1 else []


def means_by_group(values: Data, groups: Array) -> tuple[Tensor, Tensor]:
    """Each group's mean row, in the groups' sorted order, and each row's place among those."""
    first = values[:1]
    _, index, counts = np.unique(groups, return_inverse=True, return_counts=True)
    places = torch.as_tensor(index, device=first.device)
    sums = blank_tensor((len(counts), *first.shape[1:]), first.dtype, first.device)
    for batch, place in zip(batches(values), batches(places), strict=True):
        sums.index_add_(0, place, batch)
    return sums.div_(first.new_tensor(counts).view(-1, *[1] * (first.ndim - 1))), places


def group_means(values: Data, groups: Array) -> Tensor:
    """Each row replaced by the mean of its group's rows."""
    means, places = means_by_group(values, groups)
    return each(means.__getitem__, places)


class Scaler:
    """Flattens and centres releases, in float64.

    Each coordinate of a vector gets unit variance, so that a defense hides nothing by shrinking one. Pixels share one
    scale, which keeps the noise of a black border small. Images that are larger than `side` are shrunk to it, or
    `sampled` at as many pixels.
    """

    def __init__(self, values: Data, side: int | None = None, sampled: bool = False) -> None:
        self._side, self._places = side, None
        if sampled and side:
            places = np.random.default_rng(0).permutation(math.prod(values.shape[2:]))[: side**2]
            self._places = torch.as_tensor(np.sort(places), device=values.device)
        self.mean = mean_of(self._flat, values)
        variance = mean_of(lambda batch: (self._flat(batch) - self.mean).square_(), values)
        if len(values.shape) == 2:
            ends = torch.cat([torch.stack(batch.aminmax(dim=0)) for batch in batches(values, 1024)]).double()
            lowest, highest = ends.aminmax(dim=0)
            # A coordinate that barely moved in the attacker's data must not swamp the others when it does move.
            self.lowest, self.highest = lowest - (highest - lowest), highest + (highest - lowest)
        else:
            variance, self.lowest = variance.mean(), torch.zeros_like(self.mean)
            self.highest = self.lowest + 1
        self.scale = torch.where(variance > 0, variance.sqrt(), 1)

    def __call__(self, values: Tensor) -> Tensor:
        return (self._flat(values).double().clamp(self.lowest, self.highest) - self.mean) / self.scale

    def single(self, values: Tensor) -> Tensor:
        """The same in float32, for a model that would miss a faint direction anyway."""
        lowest, highest, mean, scale = self._in_float32
        return self._flat(values).float().clamp(lowest, highest).sub_(mean).div_(scale)

    @cached_property
    def _in_float32(self) -> list[Tensor]:
        return [one.float() for one in (self.lowest, self.highest, self.mean, self.scale.clamp(min=1e-37))]

    def _flat(self, values: Tensor) -> Tensor:
        if self._places is not None:
            return values.flatten(2)[:, :, self._places].flatten(1)
        return (shrunk(values, self._side) if values.ndim == 4 and self._side else values).flatten(1)


def coarse_scalers(values: Data) -> list[Scaler]:
    """The ways to try. Shrinking averages noise away, but also a picture that rides on a fine pattern."""
    large = len(values.shape) == 4 and values.shape[-1] > COARSE_SIDE
    return [Scaler(values, COARSE_SIDE, sampled) for sampled in (False, True)[: 1 + large]]


class Ridge:
    """Ridge regression from features [N, D] to outputs [N, ...], with the penalty chosen on held-out subjects.

    Predicting the mean is among the choices, so features that say nothing cost nothing.
    """

    def __init__(self, features: Tensor, outputs: Data, held_out: Sequence[Array | Tensor]) -> None:
        self.feature_mean, self.output_mean = features.mean(0), mean_of(lambda batch: batch.flatten(1), outputs)
        features = each(lambda batch: batch - self.feature_mean, features)
        gram = features.T @ features
        unit = gram.trace().item() / min(features.shape) or 1.0
        penalties = features.new_tensor([*PENALTIES, torch.inf]) * unit

        errors, narrow = torch.zeros_like(penalties), self._narrowed(outputs)
        cross = features.T @ narrow
        for mask in (torch.as_tensor(one, device=features.device) for one in held_out):
            errors += _held_out_errors(gram, cross, len(features), features[mask], narrow[mask], penalties)
        best = int(errors.argmin()) if held_out else -1
        self.error = max(0.0, errors[best].item()) / len(outputs) / len(self.output_mean)
        """The mean squared error on held-out subjects."""
        self.penalty = penalties[best].item()
        energy, axes = torch.linalg.eigh(gram)
        inverse = (axes / (energy.clamp(min=0) + self.penalty)) @ axes.T
        self.weights = blank_tensor((len(gram), len(self.output_mean)), torch.float64, gram.device)
        for x, y in zip(batches(features, 256), batches(outputs, 256), strict=True):
            self.weights.addmm_((x @ inverse).T, self._centred(y))

    def __call__(self, features: Tensor) -> Tensor:
        return ((features - self.feature_mean) @ self.weights + self.output_mean).float()

    def _centred(self, outputs: Tensor) -> Tensor:
        return outputs.flatten(1) - self.output_mean

    def _narrowed(self, outputs: Data) -> Tensor:
        """Fewer columns in which errors keep their size: exactly for few rows, and to a few percent for many."""
        width, device = len(self.output_mean), self.output_mean.device
        if width <= min(len(outputs), EXACT_ROWS):
            return each(self._centred, outputs)
        if len(outputs) <= EXACT_ROWS:
            centred = each(self._centred, outputs)
            energy, vectors = torch.linalg.eigh(centred @ centred.T)
            return vectors * energy.clamp(min=0).sqrt()
        draws = np.random.default_rng(0)
        places = torch.as_tensor(draws.permutation(width) % EXACT_ROWS, device=device)
        signs = torch.as_tensor(draws.choice([-1.0, 1.0], width), device=device)

        def folded(batch: Tensor) -> Tensor:
            return signs.new_zeros(len(batch), EXACT_ROWS).index_add_(1, places, signs * self._centred(batch))

        return each(folded, outputs)


def exact_ridge(data: Data, centre: Callable[[Tensor], Tensor], outputs: Tensor, penalties: Sequence[float]) -> Tensor:
    """Weights [penalties, D, K] to a few centred outputs [N, K], in every direction of the data, however large it is.

    `centre` turns a batch into centred float64 rows. Penalties are relative to the mean eigenvalue. The one matrix that
    it factors is square in the rows or in the columns, whichever are fewer.
    """

    def combined(factors: Tensor) -> Tensor:
        return len(data) * mean_of(lambda x, y: (centre(x).T @ y)[None], data, factors)

    def solutions(gram: Tensor, right: Tensor) -> Iterator[Tensor]:
        diagonal = gram.diagonal().clone()
        for penalty in penalties:
            gram.diagonal().copy_(diagonal + penalty * (diagonal.mean().item() or 1))
            yield torch.cholesky_solve(right, torch.linalg.cholesky(gram))

    if centre(data[:1]).shape[1] <= len(data):
        return torch.stack(list(solutions(column_gram(data, centre), combined(outputs))))
    duals = torch.cat(list(solutions(_row_gram(data, centre), outputs)), 1)
    return combined(duals).unflatten(1, (len(penalties), -1)).transpose(0, 1)


def _row_gram(data: Data, centre: Callable[[Tensor], Tensor]) -> Tensor:
    """Its lower triangle, which is all that a Cholesky factorisation reads."""
    gram, size = blank_tensor((len(data), len(data)), torch.float64, data.device), fitting(512)
    for top in range(0, len(data), size):
        rows = centre(data[top : top + size])
        for left in range(0, top + 1, size):
            gram[top : top + size, left : left + size] = rows @ centre(data[left : left + size]).T
    return gram


def _held_out_errors(gram: Tensor, cross: Tensor, count: int, x: Tensor, y: Tensor, penalties: Tensor) -> Tensor:
    """For each penalty: the squared error on the rows `x` and `y` of a fit to the others. All `count` sum to zero."""
    rest = count - len(x)
    x_mean, y_mean = -x.sum(0) / rest, -y.sum(0) / rest
    energy, axes = torch.linalg.eigh(gram - x.T @ x - rest * x_mean.outer(x_mean))
    projected = axes.T @ (cross - x.T @ y - rest * x_mean.outer(y_mean))
    rotated, wanted = (x - x_mean) @ axes, y - y_mean
    factors = (energy > 1e-13 * energy[-1]) / (energy.clamp(min=0) + penalties[:, None])
    # The square of rotated * factors @ projected - wanted, multiplied out, costs little more for all than for one.
    square, product = (rotated.T @ rotated) * (projected @ projected.T), ((rotated.T @ wanted) * projected).sum(1)
    return ((factors @ square) * factors).sum(1) - 2 * factors @ product + wanted.square().sum()
