"""Who fits the defense, who teaches the attacker, and who is attacked."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from privplat.core.interface.sources import Array
from privplat.errors import InputError
from privplat.targets.base import TargetSplit

FEWEST_IN_ROLE = 2


@dataclass(frozen=True)
class Fold:
    fit: Array
    hide: TargetSplit
    keep: TargetSplit
    membership: TargetSplit | None = None

    def only(self, wanted: Array) -> "Fold":
        """With just these rows for attackers and victims. `wanted` is a mask over the dataset."""

        def narrowed(split: TargetSplit) -> TargetSplit:
            return replace(split, learn=split.learn[wanted[split.learn]], score=split.score[wanted[split.score]])

        return Fold(self.fit, narrowed(self.hide), narrowed(self.keep), self.membership and narrowed(self.membership))


def roles(subjects: Array, folds: int, seed: int) -> list[Fold]:
    """Three roles with no subject in common, rotated one way.

    A fold's attacker learns on the groups that follow its victims, and on fewer than half of all groups, so no two
    folds train on each other. Fewer than three folds run the first rotations of three.
    """
    count = max(folds, 3)
    return _rotated(subjects, _groups(subjects, count, seed), count, folds, seed)


def reserved(names: Sequence[str]) -> Array:
    """True for a third of all subjects. Only a subject's name decides, so no seed or limit lets one into tuning."""
    return np.array([int(hashlib.sha256(name.encode()).hexdigest(), 16) % 3 == 0 for name in names])


def final(subjects: Array, victims: Array, seed: int) -> list[Fold]:
    """One fold. The other subjects are halved between the attacker and the defense."""
    if len(np.unique(subjects[victims])) < FEWEST_IN_ROLE:
        raise InputError(f"too few subjects: the split final needs at least {FEWEST_IN_ROLE} that are reserved")
    group = np.zeros(len(subjects), np.int64)
    group[~victims] = 1 + _groups(subjects[~victims], 2, seed)
    return _rotated(subjects, group, 3, 1, seed)


def _rotated(subjects: Array, group: Array, count: int, folds: int, seed: int) -> list[Fold]:
    generator = np.random.default_rng(seed)
    result, teaches = [], _halves(subjects, group, seed)
    for fold in range(folds):
        distance = (group - fold) % count
        learns = (distance >= 1) & (distance <= (count - 1) // 2)
        split = _shuffled(np.flatnonzero(learns), np.flatnonzero(distance == 0), generator)
        fits = ~learns & (distance != 0)
        # The same half teaches in every fold, so that no attacker of membership trains on any fold's victims.
        suspects = np.random.default_rng([seed, fold]).permutation(np.flatnonzero(~teaches))
        membership = TargetSplit(np.flatnonzero(teaches), suspects, labels=fits.astype(np.int64))
        result.append(Fold(np.flatnonzero(fits), split, split, membership))
    return result


def linked(subjects: Array, pairs: Array) -> Array:
    """A number for each image, equal for people whom a chain of pairs joins. Splitting by it keeps pairs whole."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(pairs)), tuple(subjects[pairs].T)), shape=(subjects.max() + 1,) * 2)
    return csgraph.connected_components(graph, directed=False)[1][subjects]


def held_out(subjects: Array | None, strata: Array, folds: int, seed: int) -> list[Fold]:
    """Stratified cross-validation, of subjects if they are given and otherwise of images.

    The defense and the kept targets train on all folds but one. The attacker of a hidden target owns that one, and
    attacks the defense's training data. These roles overlap, so they give no verdict.
    """
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    if folds < 2:
        raise InputError("cross-validation needs at least 2 folds")
    _require_subjects(np.arange(len(strata)) if subjects is None else subjects, folds)
    splitter = (StratifiedKFold if subjects is None else StratifiedGroupKFold)(folds, shuffle=True, random_state=seed)
    try:
        parts = list(splitter.split(strata, strata, subjects))
    except ValueError as error:
        raise InputError(f"cannot make {folds} stratified folds: {error}") from None
    generator = np.random.default_rng(seed)
    return [Fold(train, _shuffled(test, train, generator), _shuffled(train, test, generator)) for train, test in parts]


def _shuffled(learn: Array, score: Array, generator: np.random.Generator) -> TargetSplit:
    # Files are often sorted by person or by class, so their order would tell an attacker the truth.
    return TargetSplit(learn, generator.permutation(score))


def _groups(subjects: Array, count: int, seed: int) -> Array:
    """Each image's group. Subjects are dealt out at random, the most photographed first, to keep groups even."""
    _require_subjects(subjects, count)
    _, subject, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    order = order[np.argsort(-sizes[order], kind="stable")]
    lap, place = np.divmod(np.arange(len(order)), count)
    group = np.empty(len(order), dtype=np.int64)
    group[order] = np.where(lap % 2 == 0, place, count - 1 - place)
    return group[subject]


def _halves(subjects: Array, group: Array, seed: int) -> Array:
    """True for the images of a random half of each group's subjects."""
    _, first, subject = np.unique(subjects, return_index=True, return_inverse=True)
    order = np.lexsort([np.random.default_rng([seed, 2**32 - 1]).random(len(first)), group[first]])
    return (np.argsort(order) % 2 == 0)[subject]


def _require_subjects(subjects: Array, groups: int) -> None:
    have, need = len(np.unique(subjects)), groups * FEWEST_IN_ROLE
    if have < need:
        raise InputError(f"too few subjects: {groups} groups need at least {need}, and the data has {have}")
