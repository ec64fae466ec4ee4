"""Plans the attacks on one target, and their measurement."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privplat.core.config.registry import of_type
from privplat.core.engine.graph import Step
from privplat.core.engine.keys import derive_seed
from privplat.core.interface.classes import Attack, Metric, ThreatModel
from privplat.core.interface.data import Array
from privplat.core.plan.builder import Builder, failing
from privplat.core.plan.evaluation import Measurement, PlannedAttack, PlannedChain
from privplat.core.plan.selection import ChosenAttack
from privplat.core.steps import measure
from privplat.core.steps.attack import VictimBatch, attack, require_kind
from privplat.errors import InputError
from privplat.targets import kind_of
from privplat.targets.base import Target, TargetSplit
from privplat.targets.pixels import PIXELS

_DEEPEST_ATTACK_CHAIN = 8


class AttackPlanner:
    """For one target, with its attackers' data and its victims in each fold."""

    def __init__(self, build: Builder, target: Target, role: str, splits: list[TargetSplit]) -> None:
        self._build, self.target, self.role, self.splits = build, target, role, splits
        self.victims = kind_of(target).victims(target, splits, build.cohort.subjects)
        self.scorer = kind_of(target).scorer(self.victims, derive_seed(build.seed, "resample"))
        self._blinds = [self._blind(split) for split in splits]

    def plan(
        self, chosen: ChosenAttack, defended: list[PlannedChain], metrics: Sequence[Metric] = (), label: str = ""
    ) -> PlannedAttack:
        plugin, name, label = chosen.plugin, self.target.name, label or chosen.plugin.label
        splits = [replace(split, learn=self._fewer(split.learn, plugin.subjects)) for split in self.splits]
        try:
            guesses = [self._guess(chosen, self.target, defended[n], n, split) for n, split in enumerate(splits)]
        except Exception as error:
            guesses = [failing(f"{label} on {name}", error)] * len(splits)
        where = f"{label} on {name} of {defended[0].label}"
        measurements = []
        for metric in metrics:
            measured = self._judging(f"{metric.label} of {where}", measure.measure, {"guesses": guesses}, metric)
            floor = self._judging(f"{metric.label} floor of {name}", measure.floor, {"blinds": self._blinds}, metric)
            measurements.append(Measurement(metric, measured, floor if metric.output == "number" else None))
        subjects = round(np.mean([len(np.unique(self._build.cohort.subjects[split.learn])) for split in splits]))
        return PlannedAttack(label, plugin, chosen.named, subjects, guesses, self._score(where, guesses), measurements)

    def kept_alone(self) -> Step | None:
        """The score of an attacker who has the true kept labels, and no release."""
        cohort = self._build.cohort
        columns = [cohort.labels[target.name] for target in cohort.keep if target.classes]
        if not columns or cohort.draws(self.target):
            return None
        where, kept, guesses = f"{self.target.name} from the kept labels", np.stack(columns, 1), []
        for split in self.splits:
            arguments = {"target": self.target, "split": split, "kept": kept, "truth": self.truth(split)}
            guesses.append(Step(f"guess {where}", measure.from_kept, arguments, {"originals": self._build.originals}))
        return self._score(where, guesses)

    def truth(self, split: TargetSplit) -> Array:
        """For every row of the dataset: its label, or else its subject."""
        return self._build.cohort.subjects if split.labels is None else split.labels

    def _fewer(self, rows: Array, most: int | None) -> Array:
        """The rows of the first subjects in one random order, so that more data always includes less."""
        if most is None:
            return rows
        subjects = self._build.cohort.subjects
        place = np.random.default_rng(derive_seed(self._build.seed, "fewer")).permutation(subjects.max() + 1)[subjects]
        return rows[np.isin(place[rows], np.unique(place[rows])[:most])]

    def _guess(
        self, chosen: ChosenAttack, target: Target, chain: PlannedChain, fold: int, split: TargetSplit, depth: int = 0
    ) -> Step:
        build, plugin = self._build, chosen.plugin
        if depth > _DEEPEST_ATTACK_CHAIN:
            raise InputError(f"{plugin.label} builds on itself")
        earlier = {}
        for name, text in plugin.builds_on().items():
            (other,) = of_type([build.registry.one("attack", text)], Attack)
            its_target = target if target.kind in other.targets else PIXELS
            if its_target.kind not in other.targets:
                raise InputError(f"{plugin.label} builds on {other.label}, which does not fit {target.name}")
            earlier[name] = self._guess(ChosenAttack.anywhere(other), its_target, chain, fold, split, depth + 1)
        # An attack on the pixels that another builds on gets the same victims, without their labels or gallery.
        own = target == self.target
        role = build.role(split.learn, {target.name: split.labels} if own and split.labels is not None else {})
        whole = split.score if split.lineup is None else split.lineup.probes
        batches = split.lineup.blocks() if own and split.lineup else [(whole, None)]
        uses, view = build.models(plugin.uses([target], [])), build.view_model(plugin.view)
        views = [build.view(view, source) for source in (chain.images, chain.release)] if view else []
        arguments = {
            "attacker": plugin,
            "uses": uses,
            "view": view,
            "target": target,
            "role": role,
            "victims": [VictimBatch(rows, gallery, self._pseudonyms(rows, plugin)) for rows, gallery in batches],
            "stages": chain.stages,
            "runnable": chain.runnable,
        }
        given = [(("images",), chain.release), (chosen.kinds, views[1])] if view else [(chosen.kinds, chain.release)]
        label = f"look at the release of {chain.label}"
        inputs = {
            "fits": [Step(label, require_kind, {"kinds": kinds}, {"released": one}, gate=True) for kinds, one in given],
            "models": build.fit_models(uses, replace(role, hide=(target,)), build.originals),
            "originals": build.originals,
            "source": chain.images,
            "releases": chain.releases,
            "views": views,
            "defense_states": chain.states,
            "earlier": earlier,
        }
        reads = np.union1d(split.learn, split.score)
        label = f"{plugin.label} on {target.name} of {chain.label}, fold {fold + 1}"
        return build.step(label, attack, arguments, inputs, "attack", plugin.full_name(), fold, reads=reads)

    def _pseudonyms(self, rows: Array, plugin: Attack) -> Array | None:
        """Numbers in order of first appearance, which is random, so that they say who is who and nothing more."""
        if not ThreatModel.of(plugin).pseudonyms:
            return None
        _, first, subject = np.unique(self._build.cohort.subjects[rows], return_index=True, return_inverse=True)
        return np.argsort(np.argsort(first))[subject]

    def _blind(self, split: TargetSplit) -> Step:
        labels = None if split.labels is None else split.labels[split.learn]
        arguments = {"target": self.target, "learn": split.learn, "labels": labels}
        return Step(f"guess {self.target.name} blind", measure.blind, arguments, {"originals": self._build.originals})

    def _score(self, where: str, guesses: list[Step]) -> Step:
        return self._judging(f"score {where}", measure.score, {"guesses": guesses, "blinds": self._blinds})

    def _judging(self, label: str, function: Any, inputs: dict[str, Any], metric: Metric | None = None) -> Step:
        # One seed for all, so that every interval of a study resamples the same subjects.
        arguments = {"victims": self.victims, **({} if metric is None else {"metric": metric})}
        return self._build.step(label, function, arguments, inputs | {"originals": self._build.originals}, "resample")
