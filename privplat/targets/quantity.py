"""A column of numbers, scored by rank correlation and so without ranges, units or regard for outliers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import scipy  # It loads the slow scipy.stats on first use, which showing results never needs.

from privplat.errors import InputError
from privplat.scoring.exposure import Claims
from privplat.scoring.scores import Score
from privplat.scoring.statistics import Array
from privplat.targets.base import People, Target, TargetKind, TargetSplit, Victims
from privplat.targets.pooling import KeptLabels

if TYPE_CHECKING:
    from torch import Tensor

STRANGERS = 64
"""With how many other victims' values each guess is compared."""
PLANTED_GROUPS = 5


def _ranks(values: Array) -> Array:
    """From -1/2 to 1/2 with a mean of 0. Ties share one."""
    return (scipy.stats.rankdata(values) - (len(values) + 1) / 2) / len(values)


def _rank_and_distance(values: Array) -> Array:
    """[N, 2], centred: each value's rank, and how far that is from the middle."""
    ranks = _ranks(values)
    return np.column_stack([ranks, np.abs(ranks) - np.abs(ranks).mean()])


def _agreement(guess: Array, ranked: Array) -> Array:
    return np.column_stack([_ranks(column) for column in guess.T]) * ranked


def _share(sums: Array) -> Array:
    reached, perfect = sums.T
    return reached / np.where(perfect > 0, perfect, np.nan)


class Quantity(TargetKind):
    """The column is float, with NaN where it is missing. A guess is the value, and how far it is from the middle.

    The score is the covariance of the guess's ranks with the truth's, as a share of a perfect guess's. Without ties
    that is Spearman's correlation, and for two values 2 AUC - 1. Per-image values are the terms of the two covariances,
    the same for the distance from the middle, and then the truth and the guess.
    """

    name = "quantity"
    is_column = True
    whole_folds = True  # Each fold has its own attacker, whose guesses are ranked among themselves.
    score = Score(
        lambda values: values[:, :2],
        _share,
        finer=lambda values: Score(lambda values: values[:, 2:4], _share) if values[:, 3].any() else None,
        finer_words="on the distance from the middle",
    )

    def in_words(self, name: str, score: float, choices: int, rate: tuple[float, float] | None) -> str:
        return f"sorts people by {name} with a rank correlation of {score:.2f}; guessing gets 0"

    def split(self, target: Target, roles: TargetSplit, people: People) -> TargetSplit:
        values = people.labels[target.name]
        learn, score = (rows[~np.isnan(values[rows])] for rows in (roles.learn, roles.score))
        if min(len(learn), len(score)) < 2:
            raise InputError(f"too few images have a value for {target.name}: a role of one fold gets fewer than two")
        return TargetSplit(learn, score, labels=values)

    def victims(self, target: Target, splits: Sequence[TargetSplit], subjects: Array) -> Victims:
        if not any(np.ptp(np.asarray(one.labels)[one.score]) for one in splits):
            raise InputError(f"each fold's victims have one value of {target.name} only: use more images")
        return super().victims(target, splits, subjects)

    def blind_guess(self, target: Target, truth: Array) -> Array:
        return np.array([[np.median(truth), 0]], np.float32)

    def from_kept_labels(self, target: Target, split: TargetSplit, kept: KeptLabels, truth: Array) -> list[Array]:
        """Ridge regression from the classes."""
        design = kept.design()
        own, (numbers, _) = design[split.learn], self.as_numbers(target, truth[split.learn])
        weights = np.linalg.solve(own.T @ own + np.eye(own.shape[1]), own.T @ numbers)
        return [self.as_guess(target, truth[split.learn], design[np.sort(split.score)] @ weights)]

    def blind_variance(self, victims: Victims) -> float:
        """The larger of the two scores', if a person's images all err one way. A random rank has a variance of 1/12."""
        folds = [
            _rank_and_distance(np.asarray(victims.labels)[victims.folds == fold]) for fold in np.unique(victims.folds)
        ]
        perfect = sum(_agreement(ranked, ranked).sum(axis=0) for ranked in folds)
        spread = [np.square(np.bincount(victims.subjects, one)).sum() / 12 for one in np.abs(np.vstack(folds)).T]
        return float(max(one / whole**2 for one, whole in zip(spread, np.asarray(perfect), strict=True) if whole > 0))

    def guess_shape(self, target: Target, image: Sequence[int], gallery: int) -> Sequence[int]:
        return [2]

    def perfect_guess(self, truth: Tensor, like: Tensor) -> Tensor:
        values = truth.cpu().numpy()
        return like.new_tensor(np.column_stack([values, _rank_and_distance(values)[:, 1]]))

    def assess(self, guess: Tensor, blind: Tensor, truth: Tensor, subjects: Array) -> tuple[Array, list[Claims]]:
        """The claims are that a value is high, that it is low, and that it is this very one."""
        guessed, true = guess.double().cpu().numpy(), truth.cpu().numpy()
        ranked, value, claims = _rank_and_distance(true), guessed[:, 0], []
        for sign in (1, -1):
            side = sign * ranked[:, 0] > 0
            claims.append(Claims(sign * value[side], subjects[side], sign * value[~side], subjects[~side]))
        others = np.random.default_rng(0).integers(len(true), size=(STRANGERS, len(true)))
        claims.append(
            Claims(-np.abs(value - true), subjects, -np.abs(value - true[others])[subjects[others] != subjects])
        )
        terms = np.stack([_agreement(guessed, ranked), _agreement(ranked, ranked)], axis=2).reshape(-1, 4)
        return np.column_stack([terms, true, value]), claims

    def losses(self, values: Array, classes: Sequence[str], name: str) -> tuple[Array, list[str]]:
        """Most is lost where the guess comes much nearer than the median does."""
        true, guessed = values[:, 4:].T
        remarks = [f"{name} {one:.6g}: guessed {guess:.6g}" for one, guess in values[:, 4:]]
        return np.abs(true - np.median(true)) - np.abs(true - guessed), remarks

    def within(self, values: Array, folds: Array) -> Array:
        """Ranked among themselves. Otherwise a group that is old would seem to leak its ages."""
        own = values.copy()
        for rows in (folds == fold for fold in np.unique(folds)):
            true, guessed = (_ranks(column) for column in values[rows, 4:].T)
            own[rows, :2] = np.column_stack([guessed * true, true * true])
        return own

    def questions(self, asked: Sequence[Sequence[Claims]]) -> Sequence[Sequence[Claims]]:
        """The exposed may be spread over both ends."""
        return [*asked, [*asked[0], *asked[1]]]

    def planted_groups(self, truth: Array) -> Array:
        groups, known = np.full(len(truth), -1), ~np.isnan(truth)
        groups[known] = PLANTED_GROUPS * (_ranks(truth[known]) + 0.5)
        return groups

    def as_numbers(self, target: Target, labels: Array) -> tuple[Array, Array]:
        ranked = _rank_and_distance(labels)
        return ranked / ranked.std(axis=0).clip(1e-9), np.ones(len(labels))

    def as_guess(self, target: Target, labels: Array, numbers: Array) -> Array:
        """A rank becomes the value that has it among the attacker's own."""
        values, first = np.unique(labels, return_index=True)
        ranks = self.as_numbers(target, labels)[0][first, 0]
        # A slight slope beyond the ends keeps the order of the guesses there.
        beyond = (numbers[:, 0] - numbers[:, 0].clip(ranks[0], ranks[-1])) * np.abs(labels - np.median(labels)).mean()
        return np.column_stack([np.interp(numbers[:, 0], ranks, values) + beyond / 100, numbers[:, 1]]).astype(
            np.float32
        )

    def cautions(self, target: Target, splits: Sequence[TargetSplit], people: People) -> Mapping[str, str]:
        missing = int(np.isnan(people.labels[target.name]).sum())
        return {"unlabelled": f"{missing} images have no value and sit out"} if missing else {}
