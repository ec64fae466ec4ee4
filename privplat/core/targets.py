"""For each kind of target: the guess that needs no release, and the score from that floor (0) to perfect (1)."""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from privplat.core.data import Array, Rows, Target
from privplat.core.pairs import Pairs


class TargetKind(Protocol):
    def blind_guess(self, target: Target, truth: Array) -> Array:
        """The best guess [1, ...] from the attacker's own truth alone."""

    def values(self, guess: Tensor, blind: Tensor, truth: Any) -> Tensor:
        """Per-image values [N, K] that determine the score."""

    def score(self, values: Array, weights: Array) -> Array:
        """The score [B], with image n counted `weights[b, n]` times."""


class Pixels:
    """1 - MSE / the mean image's MSE."""

    def blind_guess(self, target: Target, truth: Array) -> Array:
        total = torch.stack([batch.double().sum(0) for batch in Rows(truth).batches()]).sum(0, keepdim=True)
        return (total / len(truth)).float().numpy()

    def values(self, guess: Tensor, blind: Tensor, truth: Tensor) -> Tensor:
        return torch.stack([(images - truth).square().flatten(1).mean(1) for images in (guess, blind)], dim=1)

    def score(self, values: Array, weights: Array) -> Array:
        error, floor = (weights @ values).T
        return 1 - error / np.where(floor > 0, floor, np.nan)


class Label:
    """Balanced accuracy, rescaled from chance."""

    def blind_guess(self, target: Target, truth: Array) -> Array:
        return (np.bincount(truth, minlength=len(target.classes))[None] / len(truth)).astype(np.float32)

    def values(self, guess: Tensor, blind: Tensor, truth: Tensor) -> Tensor:
        return torch.stack([truth, guess.argmax(1) == truth], dim=1)

    def score(self, values: Array, weights: Array) -> Array:
        members = values[:, :1] == np.unique(values[:, 0])
        totals, hits = weights @ members, weights @ (members * values[:, 1:])
        present = (totals > 0).sum(axis=1)
        recalls = (hits / np.where(totals > 0, totals, 1)).sum(axis=1)
        return (recalls - 1) / np.where(present > 1, present - 1, np.nan)


class Identity:
    """2 AUC - 1. Rank-1 would shrink as the gallery grows."""

    def blind_guess(self, target: Target, truth: Array) -> Array:
        return np.zeros((1, 1), np.float32)

    def values(self, guess: Tensor, blind: Tensor, truth: Pairs) -> Tensor:
        return torch.from_numpy(truth.auc(guess.cpu().numpy()))

    def score(self, values: Array, weights: Array) -> Array:
        return np.clip(2 * (weights @ values) / weights.sum(axis=1) - 1, -1, 1)


TARGET_KINDS: dict[str, TargetKind] = {"pixels": Pixels(), "label": Label(), "identity": Identity()}
