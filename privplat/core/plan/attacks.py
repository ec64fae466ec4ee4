"""Plans the attacks on one target, and their measurement."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from privplat.core.data.splits import Fold
from privplat.core.engine.graph import Step
from privplat.core.engine.keys import derive_seed
from privplat.core.interface.classes import Metric
from privplat.core.interface.sources import Array
from privplat.core.plan.builder import Builder, failing
from privplat.core.plan.evaluation import Measurement, PlannedAttack, PlannedChain
from privplat.core.plan.guesses import GuessPlanner
from privplat.core.plan.selection import ChosenAttack
from privplat.core.steps import measure
from privplat.targets import kind_of
from privplat.targets.base import Target, TargetSplit


class AttackPlanner:
    """For one target, with its attackers' data and its victims in each fold."""

    def __init__(self, build: Builder, target: Target, role: str, folds: Sequence[Fold]) -> None:
        self._build, self.target, self.role, self.folds = build, target, role, folds
        self.splits = splits = [build.cohort.split(target, role, fold) for fold in folds]
        self._roles = [fold.hide if role == "hide" else fold.keep for fold in folds]
        if build.cohort.draws(target):
            self._roles = splits
        self.victims = kind_of(target).victims(target, splits, build.cohort.subjects)
        self.scorer = kind_of(target).scorer(self.victims, derive_seed(build.seed, "resample"))
        self._blinds = [self._blind(split) for split in splits]

    def plan(
        self,
        chosen: ChosenAttack,
        defended: list[PlannedChain],
        metrics: Sequence[Metric] = (),
        label: str = "",
        subjects: int | None = None,
        photos: int | None = None,
    ) -> PlannedAttack:
        """`subjects` limits the attacker's data, and `photos` how many releases of a person it can join."""
        plugin, name, label = chosen.plugin, self.target.name, label or chosen.plugin.label
        folds = [
            GuessPlanner(self._build, chain, n, self.target, split, roles, roles.learn, photos).with_subjects(
                subjects or plugin.subjects
            )
            for n, (chain, split, roles) in enumerate(zip(defended, self.splits, self._roles, strict=True))
        ]
        try:
            guesses = [fold.plan(chosen) for fold in folds]
        except Exception as error:
            guesses = [failing(f"{label} on {name}", error)] * len(folds)
        where = f"{label} on {name} of {defended[0].label}"
        measurements = []
        for metric in metrics:
            measured = self._judging(f"{metric.label} of {where}", measure.measure, {"guesses": guesses}, metric)
            floor = self._judging(f"{metric.label} floor of {name}", measure.floor, {"blinds": self._blinds}, metric)
            measurements.append(Measurement(metric, measured, floor if metric.output == "number" else None))
        subjects, score = round(np.mean([fold.subjects() for fold in folds])), self._score(where, guesses)
        again = partial(self.plan, chosen, defended, (), label)
        return PlannedAttack(label, plugin, chosen.named, subjects, guesses, score, measurements, again)

    def kept_alone(self) -> Step | None:
        """The score of an attacker who has the true kept labels, and no release."""
        cohort = self._build.cohort
        columns = [cohort.labels[target.name] for target in cohort.keep if target.classes]
        if not columns or cohort.draws(self.target):
            return None
        where, kept, guesses = f"{self.target.name} from the kept labels", np.stack(columns, 1), []
        for split in self.splits:
            arguments = {"target": self.target, "split": split, "kept": kept, "truth": self.truth(split)}
            arguments["subjects"] = cohort.subjects
            guesses.append(Step(f"guess {where}", measure.from_kept, arguments, {"originals": self._build.originals}))
        return self._score(where, guesses)

    def truth(self, split: TargetSplit) -> Array:
        """For every row of the dataset: its label, or else its subject."""
        return self._build.cohort.subjects if split.labels is None else split.labels

    def _blind(self, split: TargetSplit) -> Step:
        labels = None if split.labels is None else split.labels[split.learn]
        arguments = {"target": self.target, "learn": split.learn, "labels": labels}
        return Step(f"guess {self.target.name} blind", measure.blind, arguments, {"originals": self._build.originals})

    def _score(self, where: str, guesses: list[Step]) -> Step:
        return self._judging(f"score {where}", measure.score, {"guesses": guesses, "blinds": self._blinds})

    def _judging(self, label: str, function: Any, inputs: dict[str, Any], metric: Metric | None = None) -> Step:
        # One seed for all, so that every interval of a study resamples the same subjects.
        arguments = {"victims": self.victims, **({} if metric is None else {"metric": metric})}
        inputs = inputs | {"originals": self._build.originals}
        return self._build.step(label, function, arguments, inputs, "resample", one_core=True)
