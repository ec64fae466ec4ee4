"""Builds a study's graph of steps. Equal work gets equal keys, which is how cells and studies share it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privplat.core import decoding, measuring, steps
from privplat.core.cohort import Cohort
from privplat.core.data import Array, Target
from privplat.core.graph import Hardware, Step
from privplat.core.interfaces import Attack, Fittable, Metric, Model
from privplat.core.keys import derive_seed
from privplat.core.registry import Registry, of_type
from privplat.core.selection import Chain, Pairing, Selection, chain_label
from privplat.core.sources import code_of
from privplat.core.splits import Fold, Sides
from privplat.core.study import Study
from privplat.core.victims import pooled_victims, sides_for
from privplat.errors import InputError

_DEEPEST_ATTACK_CHAIN = 8


@dataclass(frozen=True)
class Measurement:
    metric: Metric
    step: Step
    floor: Step | None


@dataclass(frozen=True)
class Cell:
    """One attack on one target of one defense, over all folds."""

    attack: Attack
    named: bool
    score: Step
    measurements: list[Measurement]


@dataclass(frozen=True)
class Evaluation:
    """One target of one defense: a row of the summary."""

    chain: Chain
    tuned_for: str | None
    """The study's targets, if the chain's fitting reads them: with others it would be another defense."""
    role: str
    sides: list[Sides]
    victims: measuring.Victims
    releases: list[Step]
    cells: list[Cell]

    @property
    def steps(self) -> list[Step]:
        measured = [step for cell in self.cells for m in cell.measurements for step in (m.step, m.floor) if step]
        return [*self.releases, *(cell.score for cell in self.cells), *measured]


@dataclass(frozen=True)
class _Defended:
    """A chain, fitted for one fold."""

    label: str
    stages: list[steps.Stage]
    states: list[dict[str, Any]]
    release: Step

    @property
    def reads_targets(self) -> bool:
        parts = [part for one in self.stages for part in (one.defense, *one.uses.values(), *one.features.values())]
        return any(part.learns() and part.reads_labels for part in parts)


class Planner:
    def __init__(self, study: Study, cohort: Cohort, registry: Registry, hardware: Hardware) -> None:
        self._seed = study.seed
        self._cohort = cohort
        self._registry = registry
        self._hardware = hardware
        self._folds = cohort.folds(study)
        self.decode = Step(
            f"decode {cohort.name}",
            decoding.decode,
            {"sources": cohort.images, "size": cohort.size, "crop": cohort.crop},
            keyed_by=[cohort.images_key, cohort.size, cohort.crop and code_of(cohort.crop)],
        )

    def evaluations(self, selection: Selection) -> list[Evaluation]:
        goals = [(target, "hide") for target in self._cohort.hide] + [(target, "keep") for target in self._cohort.keep]
        selection.require_fit([target for target, _ in goals])
        aim = ", ".join(f"{role} {target.name}" for target, role in goals)
        evaluations = []
        for chain in selection.chains:
            try:
                defended = [self._defend(chain, number, fold) for number, fold in enumerate(self._folds)]
            except Exception as error:  # Planning runs a plugin's own code, to ask what it needs.
                label = chain_label(chain)
                defended = [_Defended(label, [], [], _failing(label, error))] * len(self._folds)
            for target, role in goals:
                sides = [sides_for(target, fold.sides(role), self._cohort) for fold in self._folds]
                victims = pooled_victims(target, sides, self._cohort)
                cells = [
                    self._cell(pairing, selection.metrics(target), defended, sides, victims)
                    for pairing in selection.attacks(target, role)
                ]
                evaluations.append(
                    Evaluation(
                        chain,
                        aim if defended[0].reads_targets else None,
                        role,
                        sides,
                        victims,
                        [one.release for one in defended],
                        cells,
                    )
                )
        return evaluations

    def _step(self, label: str, function: Any, arguments: dict[str, Any], inputs: dict[str, Any], *seed: Any) -> Step:
        return Step(label, function, arguments, inputs, derive_seed(self._seed, *seed), self._hardware)

    def _role(self, rows: Array, hide: list[Target], keep: list[Target]) -> steps.Role:
        labels = {t.name: self._cohort.labels[t.name][rows] for t in hide + keep if t.kind == "label"}
        subjects = np.unique(self._cohort.subjects[rows], return_inverse=True)[1]
        return steps.Role(rows, subjects, labels, tuple(hide), tuple(keep))

    def _models(self, wanted: Mapping[str, str | Model]) -> dict[str, Model]:
        models = [self._registry.one("model", one) if isinstance(one, str) else one for one in wanted.values()]
        return dict(zip(wanted, of_type(models, Model), strict=True))

    def _fit_models(self, models: Mapping[str, Model], role: steps.Role, source: Step) -> dict[str, Step | None]:
        def fit(model: Model) -> Step:
            arguments = {"model": model, "role": _as_read_by(model, role)}
            return self._step(f"fit {model.label}", steps.fit_model, arguments, {"source": source}, "model", role.rows)

        return {name: fit(model) if model.learns() else None for name, model in models.items()}

    def _defend(self, chain: Chain, number: int, fold: Fold) -> _Defended:
        role = self._role(fold.fit, self._cohort.hide, self._cohort.keep)
        source, stages, states = self.decode, [], []
        by_fold = False
        for position, defense in enumerate(chain):
            name = chain_label(chain[: position + 1])
            stage = steps.Stage(
                defense, self._models(defense.uses(role.hide, role.keep)), self._models(defense.features())
            )
            models = self._fit_models(stage.uses, role, source)
            feature_models = self._fit_models(stage.features, role, source)
            features = {key: self._apply(model, source, feature_models[key]) for key, model in stage.features.items()}
            inputs = {"source": source, "models": models, "features": features}
            fitted = None
            if defense.learns():
                arguments = {"stage": stage, "role": _as_read_by(defense, role)}
                label = f"fit {name}, fold {number + 1}"
                fitted = self._step(label, steps.fit_defense, arguments, inputs, "fit", position, number)
            # A release that owes nothing to the fold is made once, of every image.
            by_fold = by_fold or any([fitted, *models.values(), *feature_models.values()])
            rows = np.arange(len(self._cohort.files))
            if by_fold and position == len(chain) - 1:
                rows = np.unique(np.concatenate([fold.hide.learn, fold.hide.score, fold.keep.learn, fold.keep.score]))
            source = self._step(
                f"release {name}" + (f", fold {number + 1}" if by_fold else ""),
                steps.release,
                {"stage": stage, "rows": rows},
                inputs | {"fitted": fitted},
                *("release", position, number if by_fold else None),
            )
            stages.append(stage)
            states.append({"fitted": fitted, "models": models, "features": feature_models})
        return _Defended(chain_label(chain), stages, states, source)

    def _apply(self, model: Model, source: Step, fitted: Step | None) -> Step:
        inputs = {"source": source, "fitted": fitted}
        return self._step(f"apply {model.label}", steps.apply_model, {"model": model}, inputs, "apply")

    def _attack(
        self, pairing: Pairing, target: Target, defended: _Defended, number: int, sides: Sides, depth: int = 0
    ) -> Step:
        attack = pairing.attack
        if depth > _DEEPEST_ATTACK_CHAIN:
            raise InputError(f"{attack.label} builds on itself")
        role = replace(self._role(sides.learn, [target], []), hide=())
        uses = self._models(attack.uses([target], []))
        earlier = {}
        for name, text in attack.builds_on().items():
            (other,) = of_type([self._registry.one("attack", text)], Attack)
            aim = target if target.kind in other.targets else Target("pixels", "pixels")
            if aim.kind not in other.targets:
                raise InputError(f"{attack.label} builds on {other.label}, which does not fit {target.name}")
            earlier[name] = self._attack(Pairing(other, tuple(other.releases)), aim, defended, number, sides, depth + 1)
        arguments = {
            "attacker": attack,
            "uses": uses,
            "target": target,
            "role": role,
            "victims": sides.score if sides.lineup is None else sides.lineup.probes,
            "gallery": sides.lineup.gallery if sides.lineup and target.kind == "identity" else None,
            "stages": defended.stages,
        }
        kinds, released = {"kinds": pairing.kinds}, {"released": defended.release}
        inputs = {
            "fits": Step(f"look at the release of {defended.label}", steps.require_kind, kinds, released),
            "originals": self.decode,
            "released": defended.release,
            "models": self._fit_models(uses, replace(role, hide=(target,)), self.decode),
            "defense_states": defended.states,
            "earlier": earlier,
        }
        label = f"{attack.label} on {target.name} of {defended.label}, fold {number + 1}"
        return self._step(label, steps.attack, arguments, inputs, "attack", attack.full_name(), number)

    def _cell(
        self,
        pairing: Pairing,
        metrics: list[Metric],
        defended: list[_Defended],
        sides: list[Sides],
        victims: measuring.Victims,
    ) -> Cell:
        target = victims.target
        try:
            guesses = [self._attack(pairing, target, defended[n], n, side) for n, side in enumerate(sides)]
        except Exception as error:
            guesses = [_failing(f"{pairing.attack.label} on {target.name}", error)] * len(sides)
        blinds = [self._blind(target, side) for side in sides]
        where = f"{pairing.attack.label} on {target.name} of {defended[0].label}"

        def step(label: str, function: Any, inputs: dict[str, Any], **arguments: Any) -> Step:
            # One seed for all, so that every interval of a study resamples the same subjects.
            arguments["victims"] = victims
            return self._step(label, function, arguments, inputs | {"originals": self.decode}, "resample")

        measurements = []
        for metric in metrics:
            measured = step(f"{metric.label} of {where}", measuring.measure, {"guesses": guesses}, metric=metric)
            floor = step(f"{metric.label} floor of {target.name}", measuring.floor, {"blinds": blinds}, metric=metric)
            measurements.append(Measurement(metric, measured, floor if metric.output == "number" else None))
        score = step(f"score {where}", measuring.score, {"guesses": guesses, "blinds": blinds})
        return Cell(pairing.attack, pairing.named, score, measurements)

    def _blind(self, target: Target, sides: Sides) -> Step:
        labels = self._cohort.labels[target.name][sides.learn] if target.kind == "label" else None
        arguments = {"target": target, "learn": sides.learn, "labels": labels}
        return Step(f"guess {target.name} blind", measuring.blind, arguments, {"originals": self.decode})


def _failing(label: str, error: Exception) -> Step:
    return Step(label, steps.fail, {"error": error}, keyed_by=[label, repr(error)])


def _as_read_by(plugin: Fittable, role: steps.Role) -> steps.Role:
    return role if plugin.reads_labels else steps.Role(role.rows, role.subjects, {})
