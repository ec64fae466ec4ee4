"""A target, its victims, and what each kind of target must say about them."""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np
from scipy import special

from privplat.scoring.exposure import Claims
from privplat.scoring.scores import UNSEEN_PEOPLE, Score, Scorer
from privplat.scoring.statistics import TAIL, Array, effective_count
from privplat.targets.pairs import Lineup, Pairs
from privplat.targets.pooling import KeptLabels

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Target:
    """Something to recover: `pixels`, `identity`, `membership`, or a column as a `label` or a `quantity`."""

    name: str
    kind: str
    classes: tuple[str, ...] = ()
    faces: bool = False
    """For `identity`: whether the images show faces, cropped or not."""
    binned: bool = False
    """Whether its classes are ranges of a quantity."""

    @property
    def ordered(self) -> bool:
        """Whether it has more than two classes that are numbers or ranges, and so stand in an order."""
        numbers = all(re.fullmatch(r"[<>≤≥]?-?\d+(\.\d+)?\+?", name) for name in self.classes)
        return len(self.classes) > 2 and (self.binned or numbers)


@dataclass(frozen=True)
class TargetSplit:
    """One fold's row numbers of the attacker's own data and of the victims."""

    learn: Array
    score: Array
    lineup: Lineup | None = None
    labels: Array | None = None
    """For a target that is a column: each dataset row's value."""


class People(Protocol):
    subjects: Array
    labels: dict[str, Array]
    pairs: Array | None


@dataclass(frozen=True)
class Victims:
    """The victims of every fold, in order of fold and then of row."""

    target: Target
    rows: Array
    folds: Array
    subjects: Array
    labels: Array | None
    effective_subjects: float
    lineups: Sequence[Lineup] = ()


class TargetKind(ABC):
    """Tensors are used through their own methods alone, since this package must not import torch."""

    name: ClassVar[str]
    score: ClassVar[Score]
    is_column: ClassVar[bool] = False
    """Whether defenses are given its values to fit on."""
    guesses_images: ClassVar[bool] = False
    releases_members: ClassVar[bool] = False
    """Whether the defender's own images are released and attacked too."""
    paired: ClassVar[bool] = False
    """Whether its truth is `Pairs`, for a whole fold at a time."""
    whole_folds: ClassVar[bool] = False
    """Whether a batch of its victims is a whole fold."""
    everyday_metric: ClassVar[str | None] = None
    """The one that `in_words` reads."""

    @abstractmethod
    def in_words(self, name: str, score: float, choices: int, rate: tuple[float, float] | None) -> str:
        """What someone with this score can do. `rate` is the everyday metric's value and floor, if it was measured."""

    # Who is attacked.

    def split(self, target: Target, roles: TargetSplit, people: People) -> TargetSplit:
        """Narrows a fold's roles to the rows that this target can use."""
        return roles

    def victims(self, target: Target, splits: Sequence[TargetSplit], subjects: Array) -> Victims:
        rows = np.concatenate([np.sort(one.score) for one in splits])
        folds = np.repeat(np.arange(len(splits)), [len(one.score) for one in splits])
        columns = [one.labels[np.sort(one.score)] for one in splits if one.labels is not None]
        labels = np.concatenate(columns) if columns else None
        return Victims(target, rows, folds, subjects[rows], labels, effective_count(subjects[rows]))

    # The floor.

    @abstractmethod
    def blind_guess(self, target: Target, truth: Array) -> Array:
        """The best guess [1, ...] from the attacker's own truth alone: its labels, or else its images."""

    @abstractmethod
    def from_kept_labels(self, target: Target, split: TargetSplit, kept: KeptLabels, truth: Array) -> Iterable[Array]:
        """Batches of the guess, in order of row, of an attacker who has the true kept labels and no release.

        Like a pooling attacker, it knows which rows are of one person. `truth` has each row's label, subject or image.
        """

    def blind_variance(self, victims: Victims) -> float:
        """Of the score of an attacker who guesses at random, once for each subject."""
        return 0.0

    def smallest_tolerance(self, victims: Victims) -> float:
        """That attacker's upper bound. Below it nothing can be ruled out."""
        luck = -float(special.ndtri(TAIL)) * math.sqrt(self.blind_variance(victims))
        return min(1.0, max(luck, UNSEEN_PEOPLE / victims.effective_subjects))

    # The score.

    def guess_shape(self, target: Target, image: Sequence[int], gallery: int) -> Sequence[int]:
        """Of one victim's."""
        return [len(target.classes)]

    def pairs(self, victims: Victims, fold: int, guesses: Sequence[Array]) -> tuple[Pairs, list[Array]]:
        """If `paired`: a fold's truth, and each guess as one number for each pair."""
        raise NotImplementedError

    @abstractmethod
    def perfect_guess(self, truth: Any, like: Tensor) -> Tensor: ...

    @abstractmethod
    def assess(self, guess: Tensor, blind: Tensor, truth: Any, subjects: Array) -> tuple[Array, list[Claims]]:
        """For a batch: the per-image values that `score` reads, and the claims that could single someone out."""

    def scorer(self, victims: Victims, seed: int) -> Scorer:
        return Scorer(self.score, victims.subjects, victims.effective_subjects, seed, self.smallest_tolerance(victims))

    def losses(self, values: Array, classes: Sequence[str], name: str) -> tuple[Array, list[str]]:
        """How much each victim of a fold lost, from an attacker's per-image values, and a remark on each."""
        return values, [""] * len(values)

    # A group of the victims.

    def breaks_down(self, values: Array) -> bool:
        """False for per-image values from before they held what `within` reads."""
        return values.ndim == 2

    def within(self, values: Array, folds: Array) -> Array:
        """A group's per-image values, as if its people were the only victims. A row of NaN does not count."""
        return values

    def worth(self, values: Array, subjects: Array) -> float:
        """How many subjects these per-image values are worth."""
        return effective_count(subjects)

    # The checks.

    def questions(self, asked: Sequence[Sequence[Claims]]) -> Sequence[Sequence[Claims]]:
        """What the minority check tests, given each of `assess`'s claims in every fold."""
        return asked

    def planted_groups(self, truth: Array) -> Array:
        """For a control with a planted signal: a number that is equal for the rows that share one shift."""
        return truth

    def as_numbers(self, target: Target, labels: Array) -> tuple[Array, Array]:
        """For a column: the numbers [N, K] that a regression should aim at, and each row's weight."""
        raise NotImplementedError

    def as_guess(self, target: Target, labels: Array, numbers: Array) -> Array:
        """The guess, given the outputs of a regression that learned from these labels."""
        return numbers

    def cautions(self, target: Target, splits: Sequence[TargetSplit], people: People) -> Mapping[str, str]:
        """Reasons to trust its score less, by the code of their finding."""
        return {}


def pair_counts(first: Array, second: Array, shape: tuple[int, int]) -> Array:
    counts = np.zeros(shape)
    np.add.at(counts, (first, second), 1)
    return counts
