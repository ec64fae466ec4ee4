"""Plans the attacks on one target, and their measurement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privplat.core.config.registry import of_type
from privplat.core.data.splits import TargetSplit
from privplat.core.engine.graph import Step
from privplat.core.engine.keys import derive_seed
from privplat.core.interface.classes import Attack, Metric
from privplat.core.interface.data import Array, Target
from privplat.core.plan.builder import Builder, failing
from privplat.core.plan.evaluation import Cell, Measurement, PlannedChain
from privplat.core.plan.selection import ChosenAttack
from privplat.core.steps import attack as attacking
from privplat.core.steps import kept_labels, measure
from privplat.errors import InputError
from privplat.targets.victims import pooled_victims

_DEEPEST_ATTACK_CHAIN = 8


class AttackPlanner:
    """A target, with its attackers' data and its victims in each fold."""

    def __init__(self, build: Builder, target: Target, sides: list[TargetSplit]) -> None:
        self._build, self.target, self.sides = build, target, sides
        self.victims = pooled_victims(target, sides, build.cohort)
        self._blinds = [self._blind(side) for side in sides]

    def cell(
        self,
        pairing: ChosenAttack,
        defended: list[PlannedChain],
        metrics: Sequence[Metric] = (),
        label: str | None = None,
    ) -> Cell:
        attack, name, label = pairing.attack, self.target.name, label or pairing.attack.label
        sides = [replace(side, learn=self._fewer(side.learn, attack.subjects)) for side in self.sides]
        try:
            guesses = [self._attack(pairing, self.target, defended[n], n, side) for n, side in enumerate(sides)]
        except Exception as error:
            guesses = [failing(f"{label} on {name}", error)] * len(sides)
        where = f"{label} on {name} of {defended[0].label}"
        measurements = []
        for metric in metrics:
            measured = self._judging(f"{metric.label} of {where}", measure.measure, {"guesses": guesses}, metric)
            floor = self._judging(f"{metric.label} floor of {name}", measure.floor, {"blinds": self._blinds}, metric)
            measurements.append(Measurement(metric, measured, floor if metric.output == "number" else None))
        subjects = round(np.mean([len(np.unique(self._build.cohort.subjects[side.learn])) for side in sides]))
        return Cell(label, attack, pairing.named, subjects, guesses, self._score(where, guesses), measurements)

    def kept_alone(self) -> Step | None:
        """The score of an attacker who has the true kept labels, and no release."""
        cohort = self._build.cohort
        columns = [cohort.labels[target.name] for target in cohort.keep if target.kind == "label"]
        if not columns or cohort.draws(self.target):
            return None
        where, guesses = f"{self.target.name} from the kept labels", []
        for side in self.sides:
            arguments = {"target": self.target, "sides": side, "kept": np.stack(columns, 1), "truth": self.truth(side)}
            guesses.append(Step(f"guess {where}", kept_labels.guess, arguments, {"originals": self._build.originals}))
        return self._score(where, guesses)

    def truth(self, sides: TargetSplit) -> Array:
        """For every row of the dataset: its class, or else its subject."""
        return self._build.cohort.subjects if sides.labels is None else sides.labels

    def _fewer(self, rows: Array, most: int | None) -> Array:
        """The rows of the first subjects in one random order, so that more data always includes less."""
        if most is None:
            return rows
        subjects = self._build.cohort.subjects
        place = np.random.default_rng(derive_seed(self._build.seed, "fewer")).permutation(subjects.max() + 1)[subjects]
        return rows[np.isin(place[rows], np.unique(place[rows])[:most])]

    def _attack(
        self,
        pairing: ChosenAttack,
        target: Target,
        defended: PlannedChain,
        number: int,
        sides: TargetSplit,
        depth: int = 0,
    ) -> Step:
        build, attack = self._build, pairing.attack
        if depth > _DEEPEST_ATTACK_CHAIN:
            raise InputError(f"{attack.label} builds on itself")
        role = build.role(sides.learn, {target.name: self.truth(sides)} if target.classes else {})
        uses = build.models(attack.uses([target], []))
        earlier = {}
        for name, text in attack.builds_on().items():
            (other,) = of_type([build.registry.one("attack", text)], Attack)
            aim = target if target.kind in other.targets else Target("pixels", "pixels")
            if aim.kind not in other.targets:
                raise InputError(f"{attack.label} builds on {other.label}, which does not fit {target.name}")
            earlier[name] = self._attack(
                ChosenAttack(other, tuple(other.releases)), aim, defended, number, sides, depth + 1
            )
        whole = sides.score if sides.lineup is None else sides.lineup.probes
        blocks = sides.lineup.blocks() if sides.lineup and target.kind == "identity" else [(whole, None)]
        arguments = {
            "attacker": attack,
            "uses": uses,
            "target": target,
            "role": role,
            "victims": [
                attacking.VictimBatch(victims, gallery, _pseudonyms(build.cohort.subjects[victims], attack))
                for victims, gallery in blocks
            ],
            "stages": defended.stages,
        }
        kinds, released = {"kinds": pairing.kinds}, {"released": defended.release}
        inputs = {
            "fits": Step(
                f"look at the release of {defended.label}", attacking.require_kind, kinds, released, gate=True
            ),
            "models": build.fit_models(uses, replace(role, hide=(target,)), build.originals),
            "originals": build.originals,
            "source": defended.source,
            "releases": defended.releases,
            "defense_states": defended.states,
            "earlier": earlier,
        }
        reads = np.union1d(sides.learn, sides.score)
        label = f"{attack.label} on {target.name} of {defended.label}, fold {number + 1}"
        return build.step(label, attacking.attack, arguments, inputs, "attack", attack.full_name(), number, reads=reads)

    def _blind(self, sides: TargetSplit) -> Step:
        labels = None if sides.labels is None else sides.labels[sides.learn]
        arguments = {"target": self.target, "learn": sides.learn, "labels": labels}
        return Step(f"guess {self.target.name} blind", measure.blind, arguments, {"originals": self._build.originals})

    def _score(self, where: str, guesses: list[Step]) -> Step:
        return self._judging(f"score {where}", measure.score, {"guesses": guesses, "blinds": self._blinds})

    def _judging(self, label: str, function: Any, inputs: dict[str, Any], metric: Metric | None = None) -> Step:
        # One seed for all, so that every interval of a study resamples the same subjects.
        arguments = {"victims": self.victims, **({} if metric is None else {"metric": metric})}
        return self._build.step(label, function, arguments, inputs | {"originals": self._build.originals}, "resample")


def _pseudonyms(subjects: Array, attack: Attack) -> Array | None:
    """Numbers in order of first appearance, which is random, so that they say who is who and nothing more."""
    if not attack.pools:
        return None
    _, first, subject = np.unique(subjects, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[subject]
