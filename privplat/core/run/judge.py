"""Gathers the evidence on an evaluation, and gives its record a score, a verdict and findings."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import numpy as np

from privplat.core.config.study import Study
from privplat.core.config.suite import tier
from privplat.core.data.cohort import Cohort
from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import ancestry
from privplat.core.interface.classes import ThreatModel
from privplat.core.plan.evaluation import Control, Evaluation
from privplat.core.plan.planner import MASK, Planner
from privplat.core.run import copies, findings, stopping, stored
from privplat.core.run.growth import Growth, plan_growth, rises
from privplat.core.run.results import strongest, values_of
from privplat.scoring import verdicts
from privplat.scoring.findings import Finding, finding
from privplat.scoring.scores import NOTICEABLE
from privplat.storage import judging, schema

STRONGEST = 3


class Judge:
    def __init__(
        self, study: Study, cohort: Cohort, planner: Planner, executor: Executor, problems: Sequence[str]
    ) -> None:
        self._study, self._cohort, self._planner, self._executor = study, cohort, planner, executor
        self._problems = problems

    def control(self, planned: Evaluation, record: schema.Evaluation) -> Control | None:
        """For the attacks that must show that they work: all, or after a leak those that found nothing."""
        if not self.has_verdict(planned) or planned.partial or not self._release_kind(planned):
            return None
        leaks = (strongest(planned, self._executor).low or 0) > record.tolerance
        doubted = {one.attack for one in record.attempts if one.low is not None and not (leaks and one.low > 0)}
        attacks = [one.plugin for one in planned.attacks if one.plain and one.label in doubted]
        attacks = [one for one in attacks if ThreatModel.of(one).knows != "own-model" and not one.specialist]
        attacks = [one for one in attacks if not one.restored_by]  # Their restorers and recognisers meet it apart.
        return self._planner.control(planned, self._release_kind(planned), attacks) if attacks else None

    def note_control(self, planned: Evaluation, record: schema.Evaluation, control: Control) -> None:
        values = values_of(control.attacks, self._executor)
        together = dict(zip(values, planned.scorer.together([*values.values()]) if values else [], strict=True))
        attempts = {attempt.attack: attempt for attempt in record.attempts}
        for attack in (one for one in control.attacks if one.label in together):
            own = self._executor.meta(attack.score)
            numbers = {"score": own["value"], "low": own["low"], "simultaneous_low": together[attack.label].low}
            attempts[attack.label].control = {"name": control.name, **numbers}

    def masked(self, planned: Evaluation) -> Control | None:
        """For an identity in images of faces: the quick attacks and the strongest, with the faces painted over."""
        faces = planned.victims.target.faces and self._release_kind(planned) == "images"
        if not faces or not self.has_verdict(planned) or planned.partial or planned.chain.label == MASK:
            return None
        done = [one for one in planned.attacks if one.plain and self._executor.done(one.score)]
        done = [one for one in done if ThreatModel.of(one.plugin).knows != "own-model"]
        done.sort(key=lambda one: -self._executor.meta(one.score)["value"])
        attacks = [one.plugin for place, one in enumerate(done) if place < STRONGEST or tier(one.plugin) == 0]
        return self._planner.masked(planned, attacks) if attacks else None

    def note_masked(self, planned: Evaluation, record: schema.Evaluation, control: Control) -> None:
        if values := values_of(control.attacks, self._executor):
            record.masked = asdict(planned.scorer.strongest(values))

    def growth(self, planned: Evaluation) -> Growth | None:
        wanted = self.has_verdict(planned) and not planned.partial
        return plan_growth(planned, self._executor, self._study.tolerance) if wanted else None

    def conclude(self, planned: Evaluation, record: schema.Evaluation) -> verdicts.Evidence:
        """From all of the record's attempts. If it was stored before, it comes with its earlier findings."""
        # Whoever has an encoder can make up for what an attack lacked here. A ready-made release comes without one.
        excused = {label for label, lack in record.unfit.items() if planned.chain.source or not lack}
        excused |= findings.without_weights(record, planned)
        kind, subjects = self._release_kind(planned), len(np.unique(self._cohort.subjects))
        owed = [one.label for one in planned.owed if kind in ThreatModel.of(one).releases and one.label not in excused]
        evidence = judging.evidence_of(record, planned.scorer, subjects, owed, self._findings(planned, record))
        evidence = stopping.marked(evidence, planned, record.findings or [])
        evidence = judging.conclude(record, evidence, self.has_verdict(planned))
        if planned.role == "hide" and not self._study.gives_verdicts:
            record.reason = f"the split {self._study.split} overlaps the roles, and so gives no verdict"
        record.findings = [*record.findings, *findings.of_scores(record, evidence)]
        if planned.file and record.verdict == "none-found" and not planned.kept:
            message = "no kept label shows that the release belongs to its names"
            record.findings.append(finding("join-unchecked", message))
        return evidence

    def conclude_stored(self, planned: Evaluation, record: schema.Evaluation, whole: schema.Evaluation) -> None:
        """`whole` has this run's attempts and all earlier ones. A gate must not pass on what one of those broke."""
        evidence = self.conclude(planned, whole)
        overall = verdicts.judge(evidence, record.tolerance) if record.verdict == "none-found" else None
        if overall and overall.verdict != "none-found":
            record.verdict, record.reason = "inconclusive", f"with the attacks of earlier runs, {overall.reason}"

    def has_verdict(self, planned: Evaluation) -> bool:
        return planned.role == "hide" and self._study.gives_verdicts

    def _release_kind(self, planned: Evaluation) -> str:
        return self._executor.meta(planned.inspection).get("kind", "")

    def _findings(self, planned: Evaluation, record: schema.Evaluation) -> Iterator[Finding]:
        executor, duplicates = self._executor, self._planner.duplicates
        # Of a named attack's members, such as one for each gallery, it is enough that some fit.
        ran = {one.attack for one in record.attempts}
        fitted = {type(one.plugin) for one in planned.attacks if one.label in ran}
        named = [one.label for one in planned.attacks if one.named and type(one.plugin) not in fitted]
        yield from findings.of_attacks(record, named, self._problems)
        # Smaller batches weaken training, and nothing tells whether a plugin trains.
        released = {step.key for step in ancestry(planned.releases)}
        for attack in planned.attacks:
            own = (executor.outcomes.get(step.key) for step in ancestry(attack.guesses) if step.key not in released)
            if any(one and one.done and one.note for one in own):
                message = f"{attack.label} ran in smaller batches for lack of GPU memory, and may be weaker for it"
                yield finding("small-batches", message)
        for step in planned.checks:
            if not executor.done(step):
                yield finding("check-failed", "the defense's check of itself did not finish")
            yield from (finding("defense-doubt", doubt) for doubt in executor.meta(step).get("doubts", ()))
        for kept in planned.kept:
            if (strongest(kept, executor).low or 0) <= NOTICEABLE:
                name = kept.victims.target.name
                message = f"the kept target {name} is at its floor, so the join or the pipeline may be broken"
                yield finding("kept-at-floor", message)
        yield from rises(record)
        yield from stored.findings(planned, executor, self._study.tolerance)
        yield from copies.findings(planned, self._cohort, executor, self._study.tolerance)
        yield from findings.of_release(record, planned, executor.meta(planned.inspection))
        yield from findings.of_data(planned, self._cohort, bool(self._study.hide))
        if executor.done(duplicates):
            pictures = executor.result(duplicates).arrays["pictures"]
            yield from findings.of_duplicates(planned, self._planner.folds, self._cohort, pictures)
