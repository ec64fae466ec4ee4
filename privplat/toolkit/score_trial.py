"""Judging a way of comparing images on the attacker's own subjects."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface.sources import Array
from privplat.targets.pairs import share_below

TOP = 0.02
"""The share of impostors among whom rank-1 is decided."""


@dataclass(frozen=True)
class Merits:
    overall: Array
    """For each person, an AUC that gives more credit near the top."""
    top: float
    """The share of genuine pairs that beat nearly all impostors."""

    def beat(self, other: "Merits") -> bool:
        """By more than a standard error, and with no loss at the top."""
        gains = self.overall - other.overall
        return bool(gains.mean() > gains.std(ddof=1) / len(gains) ** 0.5 and self.top >= other.top)


class Trial:
    """Judges scores [N, N] of the attacker's releases against the same images as a gallery."""

    def __init__(self, subjects: Array, device: torch.device) -> None:
        same = subjects[:, None] == subjects
        self._impostor, self._genuine = ~same, same & ~np.eye(len(same), dtype=bool)
        self._person = np.unique(subjects[self._genuine.nonzero()[0]], return_inverse=True)[1]
        self._same = torch.as_tensor(same, device=device)

    def normalised(self, scores: Tensor) -> Tensor:
        """Relative to the scores that both images have against other people."""
        cohort = scores.masked_fill(self._same, torch.nan)
        return standardised(scores, cohort, 0) + standardised(scores, cohort, 1)

    def impostors(self, scores: Tensor) -> tuple[float, float]:
        """The mean and the spread of their scores."""
        values = scores.cpu().numpy()[self._impostor]
        return float(values.mean()), float(values.std()) + 1e-6

    def merits(self, scores: Tensor) -> Merits:
        values = scores.cpu().numpy()
        above = 1 - share_below(values[self._genuine], values[self._impostor])
        overall = np.bincount(self._person, 1 - np.sqrt(above)) / np.bincount(self._person)
        return Merits(overall, float((above <= TOP).mean()))


def standardised(scores: Tensor, cohort: Tensor, axis: int) -> Tensor:
    """By the cohort's mean and spread along this axis, without its NaNs."""
    mean = cohort.nanmean(axis, keepdim=True)
    return (scores - mean) / ((cohort - mean).square().nanmean(axis, keepdim=True).sqrt() + 1e-6)
