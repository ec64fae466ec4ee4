"""The image itself, scored by the squared error that a guess removes from that of the mean image."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from privplat import text
from privplat.scoring.exposure import Claims
from privplat.scoring.scores import Score
from privplat.scoring.statistics import Array
from privplat.targets.base import Target, TargetKind, TargetSplit
from privplat.targets.pooling import KeptLabels

if TYPE_CHECKING:
    from torch import Tensor

PIXELS = Target("pixels", "pixels")
DETAIL = 1 / 32
"""Fine detail is what a Gaussian blur removes whose sigma is this share of the image's side, or one pixel."""
_BATCH = 128


def _error_removed(sums: Array) -> Array:
    error, floor = sums.T
    return 1 - error / np.where(floor > 0, floor, np.nan)


class Pixels(TargetKind):
    """Per-image values are the squared errors of the guess and of the mean image, whole and then in fine detail."""

    name = "pixels"
    guesses_images = True
    score = Score(
        lambda values: values[:, :2],
        _error_removed,
        reversible=False,
        finer=lambda values: Score(lambda values: values[:, 2:], _error_removed),
        finer_words="on fine detail",
    )

    def in_words(self, name: str, score: float, choices: int, rate: tuple[float, float] | None) -> str:
        return f"rebuilds {text.percent(score)} of what sets an image apart from the average one"

    def blind_guess(self, target: Target, truth: Array) -> Array:
        total = sum(_unit(truth[part]).sum(0, keepdims=True) for part in _batches(np.arange(len(truth))))
        return np.asarray(total / len(truth), np.float32)

    def from_kept_labels(self, target: Target, split: TargetSplit, kept: KeptLabels, truth: Array) -> Iterator[Array]:
        """Ridge regression from the classes to the pixels."""
        design = kept.design()
        design = np.column_stack([np.ones(len(design), np.float32), design - design[split.learn].mean(axis=0)])
        own, penalty = design[split.learn], np.diag([0] + [1] * (design.shape[1] - 1))
        cross = sum(design[part].T @ _unit(truth[part]).reshape(len(part), -1) for part in _batches(split.learn))
        weights = np.linalg.solve(own.T @ own + penalty, cross).astype(np.float32)
        for part in _batches(np.sort(split.score)):
            levels = ((design[part] @ weights).clip(0, 1) * np.iinfo(truth.dtype).max).round()
            yield levels.astype(truth.dtype).reshape(-1, *truth.shape[1:])

    def guess_shape(self, target: Target, image: Sequence[int], gallery: int) -> Sequence[int]:
        return image

    def perfect_guess(self, truth: Tensor, like: Tensor) -> Tensor:
        return truth.clone()

    def assess(self, guess: Tensor, blind: Tensor, truth: Tensor, subjects: Array) -> tuple[Array, list[Claims]]:
        guess, truth = guess - blind, truth - blind
        errors, claims = [], []
        for guessed, true in ((guess, truth), (high_pass(guess), high_pass(truth))):
            guessed, true = guessed.flatten(1), true.flatten(1)
            errors += [(guessed - true).square().mean(1), true.square().mean(1)]
            # Does a reconstruction pick out its own original from those of other people?
            first, second = (one / one.norm(dim=1, keepdim=True).clamp(min=1e-12) for one in (guessed, true))
            likeness = (first @ second.T).cpu().numpy()
            claims.append(Claims(likeness.diagonal(), subjects, likeness[subjects != subjects[:, None]]))
        # Images that have no fine detail have none to lose. Their score must be 0, not 0 / 0.
        errors[2:] = [error + 1e-12 for error in errors[2:]]
        return np.column_stack([error.cpu().numpy() for error in errors]), claims

    def losses(self, values: Array, classes: Sequence[str], name: str) -> tuple[Array, list[str]]:
        scores = 1 - values[:, 0] / np.maximum(values[:, 1], 1e-12)
        return scores, [f"score {one:.2f}" for one in scores]


def high_pass(images: Tensor) -> Tensor:
    side = images.shape[-1]
    positions = images.new_ones(side).cumsum(0)
    weights = (-(((positions - positions[:, None]) / max(1, DETAIL * side)) ** 2) / 2).softmax(1)
    weights = weights.where(weights > 1e-8, 0)  # Subnormal floats would make the products slow.
    return images - weights @ images @ weights.T


def _unit(images: Array) -> Array:
    return (images / np.float32(np.iinfo(images.dtype).max)).astype(np.float64)


def _batches(rows: Array) -> list[Array]:
    return np.split(rows, range(_BATCH, len(rows), _BATCH))
