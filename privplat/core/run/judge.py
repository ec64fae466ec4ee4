"""Gathers the evidence on an evaluation, and gives its record a score, a verdict and flags."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from privplat.core.config.study import Study
from privplat.core.data.cohort import Cohort
from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import ancestry
from privplat.core.engine.keys import derive_seed
from privplat.core.interface.classes import Stored
from privplat.core.plan.evaluation import Control, Evaluation
from privplat.core.plan.planner import Planner
from privplat.core.run import findings
from privplat.core.run.scans import Telling, telling_parts, with_scans
from privplat.scoring import verdicts
from privplat.scoring.exposure import Exposure
from privplat.scoring.scores import Scorer, Strongest, counts
from privplat.storage import schema


class Judge:
    def __init__(
        self, study: Study, cohort: Cohort, planner: Planner, executor: Executor, problems: Sequence[str]
    ) -> None:
        self._study, self._cohort, self._planner, self._executor = study, cohort, planner, executor
        self._problems = problems

    def release_kind(self, planned: Evaluation) -> str:
        return self._executor.meta(planned.inspection).get("kind", "")

    def headline(self, planned: Evaluation) -> Evaluation:
        """What is to be recorded: the attacks, with the scans of a file that found something.

        Failed encodings are left out of it, unless the score is higher with them.
        """
        if not planned.parts:
            return planned
        own = with_scans(planned, self._scanned(planned))
        if planned.everyone is None:
            return own
        everyone = replace(with_scans(planned.everyone, self._scanned(planned.everyone)), kept=planned.kept)
        ours, theirs = self._best(own), self._best(everyone)
        proven = (theirs.low or 0) > self._study.tolerance
        return everyone if proven and (theirs.score or 0) > (ours.score or 0) else own

    def control(self, planned: Evaluation, record: schema.Evaluation) -> Control | None:
        """For the attacks that must show that they work: all, or after a leak those that found nothing."""
        if planned.role != "hide" or not self._study.gives_verdicts or not self.release_kind(planned):
            return None
        leaks = (self._strongest(self._evidence(planned, record)).low or 0) > record.tolerance
        doubted = {one.attack for one in record.attempts if one.low is not None and not (leaks and one.low > 0)}
        attacks = [cell.attack for cell in planned.cells if cell.plain and cell.label in doubted]
        attacks = [attack for attack in attacks if attack.knows != "own-model" and not attack.specialist]
        return self._planner.control(planned, self.release_kind(planned), attacks) if attacks else None

    def note_control(self, planned: Evaluation, record: schema.Evaluation, control: Control) -> None:
        done = [cell for cell in control.cells if self._executor.done(cell.score)]
        scored = {cell.attack.label: self._executor.result(cell.score) for cell in done}
        together = self._scorer(planned).together([one.arrays["values"] for one in scored.values()]) if done else []
        attempts = {attempt.attack: attempt for attempt in record.attempts}
        for (label, own), joint in zip(scored.items(), together, strict=True):
            numbers = {"score": own.meta["value"], "low": own.meta["low"], "simultaneous_low": joint.low}
            attempts[label].control = {"name": control.name, **numbers}

    def conclude(self, planned: Evaluation, record: schema.Evaluation) -> None:
        """From all of the record's attempts."""
        evidence = self._evidence(planned, record)
        best = self._strongest(evidence)
        _assign(record, asdict(best) | {"verdict": None, "reason": None, "subjects_needed": None})
        record.missing = list(evidence.missing)
        record.detail = asdict(fine) if (fine := verdicts.detail(evidence)) else None
        if planned.role == "hide" and self._study.gives_verdicts:
            _assign(record, asdict(verdicts.judge(evidence, best, record.tolerance)))
        elif planned.role == "hide":
            record.reason = f"the split {self._study.split} overlaps the roles, and so gives no verdict"
        named = [cell.label for cell in planned.cells if cell.named]
        duplicates = self._planner.duplicates
        pictures = self._executor.result(duplicates).arrays["pictures"] if self._executor.done(duplicates) else None
        record.flags = [
            *findings.of_attacks(record, named, self._problems),
            *self._cramped(planned),
            *self._own_doubts(planned),
            *self._useless(planned),
            *(one.finding for one in self._telling(planned) if one.part.remedy),
            *findings.of_ladder(record, evidence),
            *findings.of_release(record, planned, self._cohort, self._executor.meta(planned.inspection)),
            *findings.of_data(planned, self._cohort),
            *(() if pictures is None else findings.of_duplicates(planned, self._planner.folds, self._cohort, pictures)),
        ]

    def conclude_stored(self, planned: Evaluation, record: schema.Evaluation, stored: schema.Evaluation) -> None:
        """`stored` has this run's attempts and all earlier ones. A gate must not pass on what one of those broke."""
        self.conclude(planned, stored)
        if record.verdict == "none-found":
            evidence = self._evidence(planned, stored)
            overall = verdicts.judge(evidence, self._strongest(evidence), record.tolerance)
            if overall.verdict != "none-found":
                record.verdict, record.reason = "inconclusive", f"with the attacks of earlier runs, {overall.reason}"

    def _evidence(self, planned: Evaluation, record: schema.Evaluation) -> verdicts.Evidence:
        attackers = [
            verdicts.Attacker(
                one.attack,
                one.knows,
                one.values,
                Exposure(**one.exposure),
                one.control["simultaneous_low"] if one.control else None,
            )
            for one in record.attempts
            if one.values is not None and one.exposure is not None and counts(one.knows, record.role)
        ]
        kind = self.release_kind(planned)
        wanted = [attack.label for attack in planned.suite if kind in attack.releases]
        wanted += [one.attack for one in record.attempts]
        # Whoever has an encoder can make up for what an attack lacked here. Stored vectors come without one.
        excused = isinstance(planned.chain[0], Stored)
        settled = {one.name for one in attackers} | {one for one, lack in record.unfit.items() if excused or not lack}
        return verdicts.Evidence(
            self._scorer(planned),
            attackers,
            len(np.unique(self._cohort.subjects)),
            [label for label in dict.fromkeys(wanted) if label not in settled],
            list(self._doubts(planned)),
        )

    def _doubts(self, planned: Evaluation) -> Iterator[str]:
        target = planned.victims.target
        if self._problems:
            yield "a plugin could not be loaded, so the suite may be incomplete"
        if not self._executor.done(planned.inspection):
            yield "the release could not be inspected"
        elif target.kind != "membership" and (count := self._executor.meta(planned.inspection)["unchanged"]):
            yield f"{count} victims' images are released unchanged"
        yield from self._cramped(planned)
        yield from self._own_doubts(planned)
        yield from self._useless(planned)
        if file := self._cohort.stored.get(planned.chain[0].label):
            yield from file.doubts
            yield from (one.finding for one in self._telling(planned) if one.blocks)
            if file.rounded and len(planned.chain) > 1:
                yield "the rest of the chain gets the vectors as float32, which drops bits of their integers"
        if self._cohort.images is None and not self._study.hide:
            yield "no image was found, so pixels are not audited: if that is meant, name the targets with --hide"
        unknown = any(defense.trained_elsewhere for defense in planned.chain) or not planned.defended[0].learns()
        if self._cohort.draws(target) and unknown:
            yield "the defense was not trained here alone: say who trained it in a column called membership"

    def _scanned(self, planned: Evaluation) -> list[Telling]:
        return list(telling_parts(planned, self._scorer(planned), self._executor, self._study.tolerance))

    def _telling(self, planned: Evaluation) -> list[Telling]:
        """Each part once. What it tells of the rows that did not fail comes first."""
        found = [*(self._scanned(planned.everyone) if planned.everyone else ()), *self._scanned(planned)]
        return list({one.part.what: one for one in sorted(found, key=lambda one: one.blocks)}.values())

    def _useless(self, planned: Evaluation) -> Iterator[str]:
        for kept in planned.kept:
            if (self._best(kept).low or 0) <= findings.NOTICEABLE:
                name = kept.victims.target.name
                yield f"the kept target {name} is at its floor, so the join or the pipeline may be broken"

    def _best(self, planned: Evaluation) -> Strongest:
        done = [
            one for one in planned.cells if self._executor.done(one.score) and counts(one.attack.knows, planned.role)
        ]
        values = {cell.label: self._executor.result(cell.score).arrays["values"] for cell in done}
        return self._scorer(planned).strongest(values)

    def _own_doubts(self, planned: Evaluation) -> Iterator[str]:
        for step in planned.checks:
            yield from self._executor.meta(step).get("doubts", ["the defense's check of itself did not finish"])

    def _cramped(self, planned: Evaluation) -> Iterator[str]:
        """Smaller batches weaken training, and nothing tells whether a plugin trains."""
        released = {step.key for step in ancestry(planned.releases)}
        for cell in planned.cells:
            own = (self._executor.outcomes.get(s.key) for s in ancestry(cell.guesses) if s.key not in released)
            if any(one and one.done and one.note for one in own):
                yield f"{cell.label} ran in smaller batches for lack of GPU memory, and may be weaker for it"

    def _strongest(self, evidence: verdicts.Evidence) -> Strongest:
        return evidence.scorer.strongest({attacker.name: attacker.values for attacker in evidence.attackers})

    def _scorer(self, planned: Evaluation) -> Scorer:
        return planned.victims.scorer(derive_seed(self._study.seed, "resample"))


def _assign(record: schema.Evaluation, values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(record, name, value)
