"""For each kind of target: the guess that needs no release, and what a guess is worth on each image."""

from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.interface.data import Array, Rows, Target
from privplat.scoring.exposure import Claims
from privplat.targets.pairs import Pairs

DETAIL = 1 / 32
"""Fine detail is what a Gaussian blur removes whose sigma is this share of the image's side, or one pixel."""


class TargetKind(Protocol):
    def blind_guess(self, target: Target, truth: Array) -> Array:
        """The best guess [1, ...] from the attacker's own truth alone."""

    def assess(self, guess: Tensor, blind: Tensor, truth: Any, subjects: Array) -> tuple[Array, list[Claims]]:
        """For a batch: the per-image values that `scores` reads, and the claims that could single someone out."""


def high_pass(images: Tensor) -> Tensor:
    side = images.shape[-1]
    positions = torch.arange(side, device=images.device)
    weights = (-(((positions - positions[:, None]) / max(1, DETAIL * side)) ** 2) / 2).softmax(1)
    weights = weights.where(weights > 1e-8, 0)  # Subnormal floats would make the products slow.
    return images - weights @ images @ weights.T


class Pixels:
    """The squared errors of the guess and of the mean image, on whole images and then on their fine detail."""

    def blind_guess(self, target: Target, truth: Array) -> Array:
        total = sum(batch.double().sum(0, keepdim=True).numpy() for batch in Rows(truth).batches())
        return np.asarray(total / len(truth), np.float32)

    def assess(self, guess: Tensor, blind: Tensor, truth: Tensor, subjects: Array) -> tuple[Array, list[Claims]]:
        guess, truth = guess - blind, truth - blind
        errors, contests = [], []
        for guessed, true in ((guess, truth), (high_pass(guess), high_pass(truth))):
            guessed, true = guessed.flatten(1), true.flatten(1)
            errors += [(guessed - true).square().mean(1), true.square().mean(1)]
            # Does a reconstruction pick out its own original from those of other people?
            likeness = (F.normalize(guessed) @ F.normalize(true).T).cpu().numpy()
            contests.append(Claims(likeness.diagonal(), subjects, likeness[subjects != subjects[:, None]]))
        # Images that have no fine detail have none to lose. Their score must be 0, not 0 / 0.
        errors[2:] = [error + 1e-12 for error in errors[2:]]
        return torch.stack(errors, dim=1).cpu().numpy(), contests


class Label:
    """The true class, whether it was guessed, and the share of the other classes that were ranked below it."""

    def blind_guess(self, target: Target, truth: Array) -> Array:
        return (np.bincount(truth, minlength=len(target.classes))[None] / len(truth)).astype(np.float32)

    def assess(self, guess: Tensor, blind: Tensor, truth: Tensor, subjects: Array) -> tuple[Array, list[Claims]]:
        scores, labels = guess.double().cpu().numpy(), truth.cpu().numpy()
        contests = []
        for index, column in enumerate(scores.T):
            lead, own = column - np.delete(scores, index, axis=1).max(axis=1), labels == index
            contests.append(Claims(lead[own], subjects[own], lead[~own], subjects[~own]))
        order = np.sign(scores[np.arange(len(labels)), labels, None] - scores).sum(axis=1) / (scores.shape[1] - 1)
        return np.column_stack([labels, scores.argmax(axis=1) == labels, (1 + order) / 2]), contests


class Identity:
    """Each image's share of the AUC. Rank-1 would shrink as the gallery grows."""

    def blind_guess(self, target: Target, truth: Array) -> Array:
        return np.zeros((1, max(1, len(target.classes))), np.float32)

    def assess(self, guess: Tensor, blind: Tensor, truth: Pairs, subjects: Array) -> tuple[Array, list[Claims]]:
        scores, same = guess.cpu().numpy(), truth.same
        others = subjects[truth.probe[~same]] if truth.gallery is None else None
        return truth.auc(scores), [Claims(scores[same], subjects[truth.probe[same]], scores[~same], others)]


TARGET_KINDS: dict[str, TargetKind] = {
    "pixels": Pixels(),
    "label": Label(),
    "identity": Identity(),
    "membership": Identity(),
}
