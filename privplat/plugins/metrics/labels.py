"""Metrics of a column: of its classes, or of a quantity."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from privplat import Metric, Target, hookimpl

Array = NDArray[Any]


class LabelMetric(Metric):
    """Per-image values are the true class and the guessed one."""

    targets = ("label",)

    def measure(self, guess: Tensor, truth: Tensor) -> Tensor:
        return torch.stack([truth, guess.argmax(1)], dim=1)


def class_counts(values: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Each [B, C]: how many images are of a class, are guessed to be, and are both."""
    classes = np.unique(values)
    true, guessed = values[:, :1] == classes, values[:, 1:] == classes
    return weights @ true, weights @ guessed, weights @ (true & guessed)


def mean_ratio(numerators: Array, denominators: Array) -> Array:
    """The mean over the classes whose ratio is defined."""
    defined = denominators > 0
    return (numerators / np.where(defined, denominators, 1)).sum(axis=1) / defined.sum(axis=1)


def chance(values: Array) -> float:
    return 1 / len(np.unique(values[:, 0]))


class Accuracy(LabelMetric):
    """The share of images that are guessed right."""

    name = "accuracy"

    def combine(self, values: Array, weights: Array) -> Array:
        return super().combine(values[:, 0] == values[:, 1], weights)

    def floor(self, values: Array) -> float:
        return float(np.unique(values[:, 0], return_counts=True)[1].max() / len(values))


class BalancedAccuracy(LabelMetric):
    """The mean of each class's recall."""

    name = "balanced-accuracy"

    def combine(self, values: Array, weights: Array) -> Array:
        true, _, both = class_counts(values, weights)
        return mean_ratio(both, true)

    def floor(self, values: Array) -> float:
        return chance(values)


class MacroF1(LabelMetric):
    """The mean of each class's F1 score."""

    name = "macro-f1"

    def combine(self, values: Array, weights: Array) -> Array:
        true, guessed, both = class_counts(values, weights)
        return mean_ratio(2 * both, true + guessed)

    def floor(self, values: Array) -> float:
        # Guessing at random by the prior reaches this. Always answering the largest class scores less.
        return chance(values)


class Kappa(LabelMetric):
    """Cohen's kappa with quadratic weights, for more than two classes that are numbers or ranges."""

    name = "kappa"

    def suits(self, target: Target) -> bool:
        return target.ordered

    def combine(self, values: Array, weights: Array) -> Array:
        true, guessed = values.astype(np.float64).T
        observed = weights @ (true - guessed) ** 2
        by_chance = weights @ (true**2 + guessed**2) - 2 * (weights @ true) * (weights @ guessed) / weights.sum(axis=1)
        return 1 - observed / np.where(by_chance > 0, by_chance, np.nan)

    def floor(self, values: Array) -> float:
        return 0.0


class Confusion(LabelMetric):
    """Counts of images, with a row for each true class and a column for each guess."""

    name = "confusion"
    output = "table"

    def table(self, values: Array, target: Target) -> dict[str, Any]:
        counts = np.zeros((len(target.classes), len(target.classes)), dtype=int)
        np.add.at(counts, tuple(values.astype(int).T), 1)
        return {"classes": list(target.classes), "counts": counts.tolist()}


class Mae(Metric):
    """The mean absolute error, in the column's units."""

    name = "absolute-error"
    targets = ("quantity",)

    def measure(self, guess: Tensor, truth: Tensor) -> Tensor:
        return (guess[:, 0] - truth).abs()


class R2(Metric):
    """The share of the variance that the guesses explain."""

    name = "r2"
    targets = ("quantity",)

    def measure(self, guess: Tensor, truth: Tensor) -> Tensor:
        return torch.stack([truth, guess[:, 0] - truth], dim=1)

    def combine(self, values: Array, weights: Array) -> Array:
        truth, error = values.astype(np.float64).T
        truth -= np.median(truth)
        spread = weights @ truth**2 - (weights @ truth) ** 2 / weights.sum(axis=1)
        return 1 - weights @ error**2 / np.where(spread > 0, spread, np.nan)

    def floor(self, values: Array) -> float:
        return 0.0


@hookimpl
def privplat_metrics() -> list[type[Metric]]:
    return [MacroF1, Accuracy, BalancedAccuracy, Kappa, Confusion, Mae, R2]
