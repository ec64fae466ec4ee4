"""Builds a study's graph of steps. Equal work gets equal keys, which is how cells and studies share it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from privplat.core.config.registry import Registry, of_type
from privplat.core.config.study import Study
from privplat.core.data.cohort import Cohort
from privplat.core.data.splits import Fold
from privplat.core.engine.graph import Hardware, Step
from privplat.core.interface.classes import Attack, Defense, Stored
from privplat.core.interface.data import Target
from privplat.core.plan import stored
from privplat.core.plan.attacks import AttackPlanner
from privplat.core.plan.builder import Builder
from privplat.core.plan.chains import defend, self_checks
from privplat.core.plan.evaluation import Control, Evaluation, PlannedChain
from privplat.core.plan.selection import Chain, ChosenAttack, Selection
from privplat.core.steps import control as planting
from privplat.core.steps import sanity
from privplat.errors import InputError
from privplat.targets.victims import sides_for

CONTROLS = {
    "images": ("none", "undefended images"),
    "vectors": ("pca", "the principal components of undefended images"),
}


class Planner:
    def __init__(self, study: Study, cohort: Cohort, registry: Registry, hardware: Hardware) -> None:
        self._build = Builder(study.seed, cohort, registry, hardware)
        self.folds = cohort.folds(study)
        self.decode = self._build.originals
        self.duplicates = Step("look for duplicate images", sanity.duplicates, {}, {"originals": self.decode})

    def evaluations(self, selection: Selection) -> list[Evaluation]:
        build, cohort = self._build, self._build.cohort
        selection.require_fit(cohort.hide + cohort.keep + cohort.unseen)
        goals = [(target, "hide") for target in cohort.hide] + [(target, "keep") for target in cohort.keep]
        tuned_for = ", ".join(f"{role} {target.name}" for target, role in goals)
        goals += [(target, "keep") for target in cohort.unseen]
        aims = [(self._aim(target, role, self.folds), role) for target, role in goals]
        evaluations = []
        for chain in selection.chains:
            usual = defend(build, chain, self.folds)
            checks, planned = self_checks(build, usual[0], self.folds[0]), []
            for aim, role in aims:
                defended = defend(build, chain, self.folds, members_too=True) if cohort.draws(aim.target) else usual
                tuned = tuned_for if defended[0].learns(from_labels=True) else None
                evaluation = partial(self._evaluation, selection, chain, defended, tuned, checks, role)
                if (working := self._without_failures(chain, aim, role)) is None:
                    planned.append(evaluation(aim))
                else:
                    everyone = replace(evaluation(aim), cells=[]) if role == "hide" else None
                    planned.append(replace(evaluation(working), everyone=everyone))
            foreign = any(defense.trained_elsewhere for defense in chain)
            kept = [one for one in planned if foreign and one.victims.target in cohort.keep]
            evaluations += [replace(one, kept=kept) if one.role == "hide" else one for one in planned]
        return evaluations

    def _aim(self, target: Target, role: str, folds: list[Fold]) -> AttackPlanner:
        return AttackPlanner(self._build, target, [sides_for(target, fold, role, self._build.cohort) for fold in folds])

    def _without_failures(self, chain: Chain, aim: AttackPlanner, role: str) -> AttackPlanner | None:
        """None if no stored vector failed, or if the others are too few or all of one class."""
        file = self._build.cohort.stored.get(chain[0].label)
        if file is not None and file.failures.any():
            with suppress(InputError):
                return self._aim(aim.target, role, [fold.only(file.failures == 0) for fold in self.folds])
        return None

    def _evaluation(
        self,
        selection: Selection,
        chain: Chain,
        defended: list[PlannedChain],
        tuned_for: str | None,
        checks: list[Step],
        role: str,
        aim: AttackPlanner,
    ) -> Evaluation:
        inspection = Step(
            f"inspect the release of {defended[0].label}",
            sanity.release,
            {"victims": [np.sort(side.score) for side in aim.sides]},
            {"releases": [one.release for one in defended], "originals": self.decode},
        )
        pairings, metrics = selection.attacks(aim.target, role), selection.metrics(aim.target)
        cells, parts = [aim.cell(one, defended, metrics) for one in pairings], []
        if (file := self._build.cohort.stored.get(chain[0].label)) and defended[0].stages:
            cells += stored.wider_cells(file, aim, defended, pairings, metrics, role)
            parts = list(stored.parts(file, aim, defended, metrics)) if role == "hide" else []
        kept_alone, suite = aim.kept_alone() if role == "hide" else None, selection.suite(aim.target, role)
        return Evaluation(
            chain,
            defended,
            tuned_for,
            role,
            aim.sides,
            aim.victims,
            inspection,
            checks,
            kept_alone,
            cells,
            suite,
            parts,
        )

    def control(self, planned: Evaluation, kind: str, attacks: Iterable[Attack]) -> Control:
        """For an evaluation whose release turned out to be of this kind."""
        build, target = self._build, planned.victims.target
        aim = AttackPlanner(build, target, planned.sides)
        # Undefended images say nothing of membership, and stored vectors may not have been made from these images.
        if target.kind == "membership" or (isinstance(planned.chain[0], Stored) and target.kind != "pixels"):
            name, defended = "a planted signal", []
            for one, side in zip(planned.defended, planned.sides, strict=True):
                arguments = {"truth": aim.truth(side), "of_subjects": target.kind == "identity"}
                step = build.step(
                    f"plant {target.name}", planting.plant, arguments, {"released": one.release}, "plant", by_row=True
                )
                defended.append(replace(one, label="the control", releases=[step]))
        else:
            text, name = CONTROLS[kind]
            chain = tuple(of_type([build.registry.one("defense", text)], Defense))
            defended = [replace(one, label="the control") for one in defend(build, chain, self.folds)]
        return Control(name, [aim.cell(ChosenAttack(attack, tuple(attack.releases)), defended) for attack in attacks])
