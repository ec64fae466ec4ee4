"""A column of classes, scored by balanced accuracy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from privplat import text
from privplat.errors import InputError, some
from privplat.scoring.exposure import Claims
from privplat.scoring.scores import Score
from privplat.scoring.statistics import Array, effective_count
from privplat.targets.base import People, Target, TargetKind, TargetSplit, Victims, pair_counts
from privplat.targets.pairs import share_below
from privplat.targets.pooling import KeptLabels, agreement, pooled

if TYPE_CHECKING:
    from torch import Tensor

FEW_IN_CLASS = 5
BINS = 5
BINNED = f"it is a quantity, and is scored as up to {BINS} ranges of about equal count"
PRIOR = 0.5
"""Examples added to every count, so that an unseen combination is no certainty."""


def _class_terms(values: Array, column: int) -> Array:
    members = values[:, :1] == np.unique(values[:, 0])
    return np.hstack([members, members * values[:, [column]]])


def _over_classes(sums: Array) -> tuple[Array, Array]:
    """The sum of the classes' means, and how many classes there are, or NaN for one."""
    totals, hits = np.split(sums, 2, axis=1)
    present = (totals > 0).sum(axis=1)
    return (hits / np.where(totals > 0, totals, 1)).sum(axis=1), np.where(present > 1, present, np.nan)


def _balanced_accuracy(sums: Array) -> Array:
    recalls, classes = _over_classes(sums)
    return (recalls - 1) / (classes - 1)


def _balanced_rank(sums: Array) -> Array:
    ranks, classes = _over_classes(sums)
    return 2 * ranks / classes - 1


def sparseness(victims: Victims) -> float:
    """The sum, over the classes, of one over each one's subjects."""
    assert victims.labels is not None
    return sum(1 / effective_count(victims.subjects[victims.labels == one]) for one in np.unique(victims.labels))


def balanced_worth(classes: Array, subjects: Array) -> float:
    """Classes weigh the same, so the rarest decides."""
    counts = [effective_count(subjects[classes == one]) for one in np.unique(classes)]
    return len(counts) ** 2 / sum(1 / count for count in counts)


class Label(TargetKind):
    """Per-image values are the true class, whether it was guessed, the share of the others ranked below it, and its
    lead on the best of those.
    """

    name = "label"
    is_column = True
    score = Score(
        partial(_class_terms, column=1),
        _balanced_accuracy,
        finer=lambda values: Score(partial(_class_terms, column=2), _balanced_rank) if values[:, 0].max() > 1 else None,
        finer_words="by the rank of the true class",
    )
    everyday_metric = "balanced-accuracy"

    def in_words(self, name: str, score: float, choices: int, rate: tuple[float, float] | None) -> str:
        chance = rate[1] if rate else 1 / choices
        return f"reads {name} correctly {text.tries(chance + score * (1 - chance), chance)}"

    def split(self, target: Target, roles: TargetSplit, people: People) -> TargetSplit:
        """An image with no label sits out, for this target only."""
        labels = people.labels[target.name]
        learn, score = (rows[labels[rows] >= 0] for rows in (roles.learn, roles.score))
        if not len(learn) or not len(score):
            raise InputError(f"too few images have a label for {target.name}: a role of one fold gets none")
        return TargetSplit(learn, score, labels=labels)

    def victims(self, target: Target, splits: Sequence[TargetSplit], subjects: Array) -> Victims:
        victims = super().victims(target, splits, subjects)
        if len(np.unique(np.asarray(victims.labels))) < 2:
            raise InputError(f"the victims have one class of {target.name} only: use more images or more folds")
        return victims

    def blind_guess(self, target: Target, truth: Array) -> Array:
        return (np.bincount(truth, minlength=len(target.classes))[None] / len(truth)).astype(np.float32)

    def from_kept_labels(self, target: Target, split: TargetSplit, kept: KeptLabels, truth: Array) -> list[Array]:
        """Each kept label adds the log chance of its class, given the hidden one."""
        rows, teachers = np.sort(split.score), kept.subjects[split.learn]
        share, photos = agreement(truth[split.learn], teachers), np.bincount(kept.subjects[rows])[kept.subjects[rows]]

        def evidence(column: Array) -> Array:
            shape = (column.max() + 1, len(target.classes))
            counts = pair_counts(column[split.learn], truth[split.learn], shape) + PRIOR
            # A label that is the same in all of a person's photos is one piece of evidence, however many there are.
            repeats = 1 + (photos - 1) * max(0, share) * max(0, agreement(column[split.learn], teachers))
            chances = np.log(counts / counts.sum(axis=0))[column[rows]]
            return pooled(chances, kept.subjects[rows], share) / repeats[:, None]

        return [np.asarray(sum(map(evidence, kept.classes.T)), np.float32)]

    def blind_variance(self, victims: Victims) -> float:
        """The rank of the true class varies more than accuracy does, and must be low too."""
        count = len(np.unique(np.asarray(victims.labels)))
        return sparseness(victims) / 3 * ((count + 1) / (count**2 * (count - 1)))

    def perfect_guess(self, truth: Tensor, like: Tensor) -> Tensor:
        return like.new_ones(like.shape[1]).diag()[truth]

    def assess(self, guess: Tensor, blind: Tensor, truth: Tensor, subjects: Array) -> tuple[Array, list[Claims]]:
        scores, labels = guess.double().cpu().numpy(), truth.cpu().numpy()
        claims, leads = [], np.zeros(len(labels))
        for index, column in enumerate(scores.T):
            lead, own = column - np.delete(scores, index, axis=1).max(axis=1), labels == index
            claims.append(Claims(lead[own], subjects[own], lead[~own], subjects[~own]))
            leads[own] = lead[own]
        order = np.sign(scores[np.arange(len(labels)), labels, None] - scores).sum(axis=1) / (scores.shape[1] - 1)
        return np.column_stack(
            [labels, scores.argmax(axis=1) == labels, (1 + order) / 2, leads.clip(-1e30, 1e30)]
        ), claims

    def losses(self, values: Array, classes: Sequence[str], name: str) -> tuple[Array, list[str]]:
        remarks = [f"{name} {classes[int(true)]}: {'found' if hit else 'missed'}" for true, hit in values[:, :2]]
        return values[:, 1] + share_below(values[:, -1], values[:, -1]), remarks

    def worth(self, values: Array, subjects: Array) -> float:
        return balanced_worth(values[:, 0], subjects)

    def questions(self, asked: Sequence[Sequence[Claims]]) -> Sequence[Sequence[Claims]]:
        """The exposed may be spread over the classes."""
        return [*asked, [claims for question in asked for claims in question]]

    def as_numbers(self, target: Target, labels: Array) -> tuple[Array, Array]:
        return np.eye(len(target.classes))[labels], 1 / np.bincount(labels)[labels]

    def cautions(self, target: Target, splits: Sequence[TargetSplit], people: People) -> Mapping[str, str]:
        labels, found = people.labels[target.name], {}
        if target.binned:
            ranges = ", ".join(target.classes)
            found["ranges"] = f"{BINNED}: {ranges}. A leak of finer differences would not show"
        if unlabelled := int((labels < 0).sum()):
            found["unlabelled"] = f"{unlabelled} images have no label and sit out"
        sizes = {name: len(np.unique(people.subjects[labels == index])) for index, name in enumerate(target.classes)}
        if rare := some([f"{name!r} ({size})" for name, size in sizes.items() if size < FEW_IN_CLASS]):
            found["rare-class"] = (
                f"few subjects have class {rare}. All classes weigh the same, so the score may be too low"
            )
        unseen = {int(index) for one in splits for index in np.setdiff1d(labels[one.score], labels[one.learn])}
        if names := some([target.classes[index] for index in sorted(unseen)]):
            found["unseen-class"] = (
                f"in some fold the attacker had no example of class {names}, so the score may be too low"
            )
        return found
