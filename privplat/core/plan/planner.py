"""Plans a study: an evaluation for each defense and target, and the controls that they turn out to need."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from privplat.core.config.chain import Chain
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.data.cohort import Cohort
from privplat.core.data.stored.vectors import VectorContents
from privplat.core.engine.graph import Hardware, Step
from privplat.core.interface.classes import Attack
from privplat.core.plan import stored
from privplat.core.plan.attacks import AttackPlanner
from privplat.core.plan.builder import Builder
from privplat.core.plan.chains import defend, self_checks
from privplat.core.plan.evaluation import Control, Evaluation, PlannedChain
from privplat.core.plan.selection import ChosenAttack, Selection
from privplat.core.steps import sanity
from privplat.core.steps.control import plant
from privplat.errors import InputError

CONTROLS = {
    "images": ("none", "undefended images"),
    "vectors": ("pca", "the principal components of undefended images"),
}
MASK = "mask"


class Planner:
    def __init__(
        self, study: Study, cohort: Cohort, registry: Registry, hardware: Hardware, selection: Selection
    ) -> None:
        self._build, self._cohort = Builder(study.seed, cohort, registry, hardware, bool(study.named)), cohort
        self._selection, self.folds = selection, cohort.folds(study)
        self.decode = self._build.originals
        self.duplicates = Step("look for duplicate images", sanity.duplicates, {}, {"originals": self.decode})

    def evaluations(self) -> list[Evaluation]:
        self._selection.require_fit(self._cohort.hide + self._cohort.keep + self._cohort.unseen)
        return [planned for chain in self._selection.chains for planned in self.of_chain(chain)]

    @cached_property
    def _planners(self) -> list[AttackPlanner]:
        cohort = self._cohort
        planners = [AttackPlanner(self._build, target, "hide", self.folds) for target in cohort.hide]
        return planners + [AttackPlanner(self._build, one, "keep", self.folds) for one in cohort.keep + cohort.unseen]

    def control(self, planned: Evaluation, release_kind: str, attacks: Iterable[Attack]) -> Control:
        """For an evaluation whose release turned out to be of this kind."""
        build, kind = self._build, planned.kind
        planner = AttackPlanner(build, planned.victims.target, planned.role, planned.folds)
        # Undefended images say nothing of membership, and stored vectors may not have been made from these images.
        if kind.releases_members or (isinstance(planned.file, VectorContents) and not kind.guesses_images):
            name, defended = "a planted signal", []
            for one, split in zip(planned.defended, planned.splits, strict=True):
                arguments = {"truth": kind.planted_groups(planner.truth(split)), "of_subjects": split.labels is None}
                label = f"plant {planner.target.name}"
                defended.append(
                    one.seen_as(build.step(label, plant, arguments, {"released": one.release}, "plant", by_row=True))
                )
        else:
            text, name = CONTROLS[release_kind]
            defended = defend(build, Chain.of([build.registry.one("defense", text)]), self.folds)
        defended = [replace(one, label="the control") for one in defended]
        return Control(name, [planner.plan(ChosenAttack.anywhere(attack), defended) for attack in attacks])

    def masked(self, planned: Evaluation, attacks: Iterable[Attack]) -> Control:
        """These attacks on the same photos with the faces painted over."""
        build = self._build
        planner = AttackPlanner(build, planned.victims.target, planned.role, planned.folds)
        defended = defend(build, Chain.of([build.registry.one("defense", MASK)]), self.folds)
        return Control(MASK, [planner.plan(ChosenAttack.anywhere(attack), defended) for attack in attacks])

    def of_chain(self, chain: Chain) -> list[Evaluation]:
        """One for each target. If it starts from a ready-made release, that must be one of the study's."""
        usual, planned = defend(self._build, chain, self.folds), []
        checks = self_checks(self._build, usual[0], self.folds[0])
        for planner in self._planners:
            members = self._cohort.draws(planner.target)
            defended = defend(self._build, chain, self.folds, members_too=True) if members else usual
            whole = self._evaluation(chain, defended, checks, planner)
            planned.append(whole)
            if isinstance(whole.file, VectorContents) and whole.file.failures.any():
                with suppress(InputError):  # The rows that did not fail may be too few, or all of one class.
                    folds = [fold.only(whole.file.failures == 0) for fold in self.folds]
                    others = AttackPlanner(self._build, planner.target, planner.role, folds)
                    everyone = replace(whole, attacks=[]) if planner.role == "hide" else None
                    planned[-1] = replace(self._evaluation(chain, defended, checks, others), everyone=everyone)
        kept = [one for one in planned if chain.made_elsewhere and one.victims.target in self._cohort.keep]
        return [replace(one, kept=kept) if one.role == "hide" else one for one in planned]

    def _evaluation(
        self, chain: Chain, defended: list[PlannedChain], checks: list[Step], planner: AttackPlanner
    ) -> Evaluation:
        cohort, target, role = self._cohort, planner.target, planner.role
        inspection = Step(
            f"inspect the release of {chain.label}",
            sanity.release,
            {"victims": [np.sort(split.score) for split in planner.splits]},
            {"releases": [one.release for one in defended], "originals": self.decode},
        )
        chosen, metrics = self._selection.attacks(target, role), self._selection.metrics(target)
        attacks, parts = [planner.plan(one, defended, metrics) for one in chosen], []
        file = cohort.stored[chain.source.label] if chain.source else None
        if isinstance(file, VectorContents):
            attacks += stored.wider_attacks(file, planner, defended, chosen, metrics)
        compared = stored.comparison(file, cohort, chain.links[0].label) if role == "hide" else None
        if file and role == "hide":
            parts = list(stored.parts(file, compared, planner, defended, metrics))
        goals = [f"hide {one.name}" for one in cohort.hide] + [f"keep {one.name}" for one in cohort.keep]
        return Evaluation(
            chain=chain,
            defended=defended,
            tuned_for=", ".join(goals) if defended[0].learns(from_labels=True) else None,
            role=role,
            folds=planner.folds,
            splits=planner.splits,
            victims=planner.victims,
            scorer=planner.scorer,
            inspection=inspection,
            checks=checks,
            kept_alone=planner.kept_alone() if role == "hide" else None,
            attacks=attacks,
            owed=self._selection.owed(target, role),
            file=file,
            comparison=compared,
            parts=parts,
        )
