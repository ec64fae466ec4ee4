"""Builds a study's graph of steps. Equal work gets equal keys, which is how cells and studies share it."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from privplat.core import inspecting, planting
from privplat.core.cohort import Cohort
from privplat.core.graph import Hardware, Step
from privplat.core.interfaces import Attack, Defense, Stored
from privplat.core.plan.builder import Builder
from privplat.core.plan.cells import Aim
from privplat.core.plan.chains import defend, self_checks
from privplat.core.plan.parts import Control, Evaluation
from privplat.core.registry import Registry, of_type
from privplat.core.selection import Pairing, Selection
from privplat.core.study import Study
from privplat.core.victims import sides_for

CONTROLS = {
    "images": ("none", "undefended images"),
    "vectors": ("pca", "the principal components of undefended images"),
}


class Planner:
    def __init__(self, study: Study, cohort: Cohort, registry: Registry, hardware: Hardware) -> None:
        self._build = Builder(study.seed, cohort, registry, hardware)
        self.folds = cohort.folds(study)
        self.decode = self._build.originals
        self.duplicates = Step("look for duplicate images", inspecting.duplicates, {}, {"originals": self.decode})

    def evaluations(self, selection: Selection) -> list[Evaluation]:
        build, cohort = self._build, self._build.cohort
        selection.require_fit(cohort.hide + cohort.keep + cohort.unseen)
        goals = [(target, "hide") for target in cohort.hide] + [(target, "keep") for target in cohort.keep]
        tuned_for = ", ".join(f"{role} {target.name}" for target, role in goals)
        goals += [(target, "keep") for target in cohort.unseen]
        aims = [(Aim(build, t, [sides_for(t, fold, role, cohort) for fold in self.folds]), role) for t, role in goals]
        evaluations = []
        for chain in selection.chains:
            usual = defend(build, chain, self.folds)
            checks = self_checks(build, usual[0], self.folds[0])
            for aim, role in aims:
                target = aim.target
                defended = defend(build, chain, self.folds, members_too=True) if cohort.draws(target) else usual
                inspection = Step(
                    f"inspect the release of {defended[0].label}",
                    inspecting.release,
                    {"victims": [np.sort(side.score) for side in aim.sides]},
                    {"releases": [one.release for one in defended], "originals": self.decode},
                )
                evaluations.append(
                    Evaluation(
                        chain,
                        defended,
                        tuned_for if defended[0].learns(from_labels=True) else None,
                        role,
                        aim.sides,
                        aim.victims,
                        inspection,
                        checks,
                        aim.kept_alone() if role == "hide" else None,
                        [aim.cell(one, defended, selection.metrics(target)) for one in selection.attacks(target, role)],
                        selection.suite(target, role),
                    )
                )
        return evaluations

    def control(self, planned: Evaluation, kind: str, attacks: Iterable[Attack]) -> Control:
        """For an evaluation whose release turned out to be of this kind."""
        build, target = self._build, planned.victims.target
        aim = Aim(build, target, planned.sides)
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
        return Control(name, [aim.cell(Pairing(attack, tuple(attack.releases)), defended) for attack in attacks])
