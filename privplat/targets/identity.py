"""Which images show one person, scored by the AUC over pairs. Rank-1 would shrink as the gallery grows."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from privplat import text
from privplat.errors import InputError
from privplat.scoring.exposure import Claims
from privplat.scoring.scores import Score
from privplat.scoring.statistics import Array, effective_count
from privplat.targets.base import People, Target, TargetKind, TargetSplit, Victims, pair_counts
from privplat.targets.label import PRIOR
from privplat.targets.pairs import FEWEST_MATCHED, Lineup, Pairs, fixed_lineup, gallery_lineup, share_below
from privplat.targets.pooling import KeptLabels, person_means

if TYPE_CHECKING:
    from torch import Tensor


class PairedKind(TargetKind):
    """Per-image values are each image's share of the AUC, which is all that older stores hold, and its `standing`."""

    paired = True
    score = Score(
        lambda values: np.column_stack([values.reshape(len(values), -1)[:, 0], np.ones(len(values))]),
        lambda sums: np.clip(2 * sums[:, 0] / sums[:, 1] - 1, -1, 1),
    )

    def blind_guess(self, target: Target, truth: Array) -> Array:
        return np.zeros((1, max(1, len(target.classes))), np.float32)

    def perfect_guess(self, truth: Pairs, like: Tensor) -> Tensor:
        return like.new_tensor(truth.same)

    def assess(self, guess: Tensor, blind: Tensor, truth: Pairs, subjects: Array) -> tuple[Array, list[Claims]]:
        scores, same = guess.cpu().numpy(), truth.same
        others = subjects[truth.probe[~same]] if truth.gallery is None else None
        values = np.column_stack([truth.auc(scores), *self.standing(scores, truth)])
        return values, [Claims(scores[same], subjects[truth.probe[same]], scores[~same], others)]

    @abstractmethod
    def standing(self, scores: Array, truth: Pairs) -> Sequence[Array]:
        """Columns that say how each image itself fared."""


class Identity(PairedKind):
    name = "identity"
    everyday_metric = "rank-1"

    def in_words(self, name: str, score: float, choices: int, rate: tuple[float, float] | None) -> str:
        if rate and choices:
            return f"picks the right person out of {choices} {text.tries(*rate)}"
        return f"tells the right person from a stranger {text.tries((1 + score) / 2, 0.5)}"

    def split(self, target: Target, roles: TargetSplit, people: People) -> TargetSplit:
        if people.pairs is None:
            lineup = gallery_lineup(roles.score, people.subjects)
            usable = len(lineup.probes) > 0 and len(lineup.gallery) > 1
        else:
            lineup = fixed_lineup(roles.score, people.pairs)
            usable = len(lineup.probes) > 0 and len(np.unique(lineup.pairs(people.subjects[lineup.rows]).same)) == 2
        if not usable:
            raise InputError("identity needs, among each fold's victims, two images of one person and one of another")
        return TargetSplit(roles.learn, lineup.rows, lineup)

    def victims(self, target: Target, splits: Sequence[TargetSplit], subjects: Array) -> Victims:
        """Only the subjects of genuine pairs count as evidence."""
        lineups = [one.lineup for one in splits if one.lineup]
        matched = np.concatenate([_matched(lineup, subjects) for lineup in lineups])
        if len(np.unique(matched)) < FEWEST_MATCHED:
            raise InputError(
                f"identity needs at least {FEWEST_MATCHED} victims with two images: use more images or folds"
            )
        victims = super().victims(target, splits, subjects)
        return replace(victims, effective_subjects=effective_count(matched), lineups=lineups)

    def from_kept_labels(self, target: Target, split: TargetSplit, kept: KeptLabels, truth: Array) -> list[Array]:
        """Each kept label adds the log odds that two images with its classes show one person."""
        assert split.lineup is not None
        probes, gallery = np.sort(split.lineup.probes), split.lineup.columns()

        def evidence(column: Array) -> Array:
            people = pair_counts(truth[split.learn], column[split.learn], (truth.max() + 1, column.max() + 1))
            totals = people.sum(axis=0)
            same, different = people.T @ people - np.diag(totals), np.outer(totals, totals) - people.T @ people
            expected = different * same.sum() / max(1, different.sum())
            return np.log((same + PRIOR) / (expected + PRIOR))[column[probes, None], column[gallery]]

        return [person_means(np.asarray(sum(map(evidence, kept.classes.T)), np.float32), kept.subjects[probes])]

    def standing(self, scores: Array, truth: Pairs) -> Sequence[Array]:
        """For a probe: the share of its own strangers, and then of all impostor pairs, that its true match beats."""
        probes, genuine = truth.probe[truth.same], scores[truth.same]
        with np.errstate(invalid="ignore"):
            matches = np.bincount(probes, minlength=truth.images)
            beats = np.bincount(probes, share_below(genuine, scores[~truth.same]), truth.images) / matches
        if truth.gallery_size is None:  # Fixed pairs give a probe no strangers of its own.
            return beats, beats
        table, own = scores.reshape(-1, truth.gallery_size), np.full(truth.images, np.nan)
        below = (table < genuine[:, None]).sum(axis=1) + ((table == genuine[:, None]).sum(axis=1) - 1) / 2
        own[probes] = below / (truth.gallery_size - 1)
        return own, beats

    def losses(self, values: Array, classes: Sequence[str], name: str) -> tuple[Array, list[str]]:
        if values.ndim == 1:
            return super().losses(values, classes, name)
        ranks = ["first" if own == 1 else f"above {own:.0%} of strangers" for own in values[:, 1]]
        return values[:, 1] + values[:, 2] / 1000, [f"the right person ranks {rank}" for rank in ranks]

    def within(self, values: Array, folds: Array) -> Array:
        """The group's probes still meet the whole gallery."""
        return values[:, 1:2]

    def blind_variance(self, victims: Victims) -> float:
        return 1 / (3 * victims.effective_subjects)

    def guess_shape(self, target: Target, image: Sequence[int], gallery: int) -> Sequence[int]:
        return [gallery]

    def pairs(self, victims: Victims, fold: int, guesses: Sequence[Array]) -> tuple[Pairs, list[Array]]:
        lineup = victims.lineups[fold]
        return lineup.pairs(victims.subjects[victims.folds == fold]), [lineup.paired(guess) for guess in guesses]


def _matched(lineup: Lineup, subjects: Array) -> Array:
    """The subject of each genuine pair."""
    if lineup.fixed is None:
        return subjects[lineup.probes]
    first, second = subjects[lineup.fixed].T
    return first[first == second]
