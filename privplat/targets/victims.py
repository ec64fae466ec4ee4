"""Narrows a fold's roles to what one target can use, and pools its victims over the folds."""

import numpy as np

from privplat.core.data.cohort import Cohort
from privplat.core.data.splits import Fold, TargetSplit
from privplat.core.interface.data import Array, Target
from privplat.core.steps.measure import Victims
from privplat.errors import InputError
from privplat.scoring.statistics import effective_count
from privplat.targets.pairs import FEWEST_MATCHED, Lineup, fixed_lineup, gallery_lineup


def sides_for(target: Target, fold: Fold, role: str, cohort: Cohort) -> TargetSplit:
    sides = fold.sides(role)
    if not len(sides.learn) or not len(sides.score):
        raise InputError(f"too few images for {target.name}: a role of one fold gets none")
    if target.kind == "identity":
        return _lined_up(sides, cohort)
    if cohort.draws(target):
        assert fold.membership is not None
        sides = fold.membership
    elif target.classes:
        # An image with no label sits out, for this target only.
        labels = cohort.labels[target.name]
        sides = TargetSplit(sides.learn[labels[sides.learn] >= 0], sides.score[labels[sides.score] >= 0], labels=labels)
        if not len(sides.learn) or not len(sides.score):
            raise InputError(f"too few images have a label for {target.name}: a role of one fold gets none")
    if target.kind == "membership" and sides.labels is not None and len(np.unique(sides.labels[sides.score])) < 2:
        raise InputError("membership needs both members and non-members among each fold's victims")
    return sides


def pooled_victims(target: Target, sides: list[TargetSplit], cohort: Cohort) -> Victims:
    rows = np.concatenate([np.sort(side.score) for side in sides])
    folds = np.repeat(np.arange(len(sides)), [len(side.score) for side in sides])
    columns = [side.labels[np.sort(side.score)] for side in sides if side.labels is not None]
    labels = np.concatenate(columns) if columns else None
    if labels is not None and len(np.unique(labels)) < 2:
        raise InputError(f"the victims have one class of {target.name} only: use more images or more folds")
    lineups = [side.lineup for side in sides if side.lineup]
    telling = np.concatenate([_matched(lineup, cohort) for lineup in lineups]) if lineups else cohort.subjects[rows]
    if lineups and len(np.unique(telling)) < FEWEST_MATCHED:
        raise InputError(f"identity needs at least {FEWEST_MATCHED} victims with two images: use more images or folds")
    return Victims(target, rows, folds, cohort.subjects[rows], labels, effective_count(telling), lineups)


def _matched(lineup: Lineup, cohort: Cohort) -> Array:
    """The subject of each genuine pair."""
    if lineup.fixed is None:
        return cohort.subjects[lineup.probes]
    first, second = cohort.subjects[lineup.fixed].T
    return first[first == second]


def _lined_up(sides: TargetSplit, cohort: Cohort) -> TargetSplit:
    if cohort.pairs is None:
        lineup = gallery_lineup(sides.score, cohort.subjects)
        usable = len(lineup.probes) > 0 and len(lineup.gallery) > 1
    else:
        lineup = fixed_lineup(sides.score, cohort.pairs)
        usable = len(lineup.probes) > 0 and len(np.unique(lineup.pairs(cohort.subjects[lineup.rows]).same)) == 2
    if not usable:
        raise InputError("identity needs, among each fold's victims, two images of one person and one of another")
    return TargetSplit(sides.learn, lineup.rows, lineup)
