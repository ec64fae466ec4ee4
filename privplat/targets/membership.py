"""Whether a person was in the defense's training data: a label of two classes, scored by the AUC."""

from collections.abc import Mapping, Sequence

import numpy as np

from privplat import text
from privplat.errors import InputError
from privplat.scoring.statistics import Array
from privplat.targets.base import People, Target, TargetSplit, Victims
from privplat.targets.identity import PairedKind
from privplat.targets.label import Label, balanced_worth, sparseness
from privplat.targets.pairs import Pairs, share_below

MEMBERSHIP = Target("membership", "membership", ("non-member", "member"))


class Membership(PairedKind):
    """A column may give the truth. Otherwise the split does, and its roles come with their labels."""

    name = "membership"
    releases_members = True
    as_numbers, from_kept_labels = Label().as_numbers, Label().from_kept_labels

    def in_words(self, name: str, score: float, choices: int, rate: tuple[float, float] | None) -> str:
        return f"tells a person in the training data from one who was not {text.tries((1 + score) / 2, 0.5)}"

    def split(self, target: Target, roles: TargetSplit, people: People) -> TargetSplit:
        split = Label().split(target, roles, people) if roles.labels is None else roles
        if len(np.unique(np.asarray(split.labels)[split.score])) < 2:
            raise InputError("membership needs both members and non-members among each fold's victims")
        return split

    def blind_variance(self, victims: Victims) -> float:
        return sparseness(victims) / 3

    def pairs(self, victims: Victims, fold: int, guesses: Sequence[Array]) -> tuple[Pairs, list[Array]]:
        members = np.asarray(victims.labels)[victims.folds == fold] == 1
        leads = [np.broadcast_to(guess[:, 1] - guess[:, 0], len(members)).copy() for guess in guesses]
        return Pairs(np.arange(len(members)), None, members, len(members), None), leads

    def standing(self, scores: Array, truth: Pairs) -> Sequence[Array]:
        """Whether it is a member, and the share of the fold that looks less like one."""
        return truth.same, share_below(scores, scores)

    def losses(self, values: Array, classes: Sequence[str], name: str) -> tuple[Array, list[str]]:
        if values.ndim == 1:
            return super().losses(values, classes, name)
        remarks = [f"a member, ranked above {share:.0%} of the suspects" for share in values[:, 2]]
        return np.where(values[:, 1] == 1, values[:, 2], np.nan), remarks

    def within(self, values: Array, folds: Array) -> Array:
        own = values.copy()
        for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds)):
            members = values[rows, 1] == 1
            pairs = Pairs(np.arange(len(rows)), None, members, len(rows), None)
            own[rows, 0] = pairs.auc(values[rows, 2]) if 0 < members.mean() < 1 else np.nan
        return own

    def worth(self, values: Array, subjects: Array) -> float:
        return balanced_worth(values[:, 1], subjects)

    def cautions(self, target: Target, splits: Sequence[TargetSplit], people: People) -> Mapping[str, str]:
        return Label().cautions(target, splits, people) if target.name in people.labels else {}
