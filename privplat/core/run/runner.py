"""Runs a study: computes what is not cached, and stores each evaluation as it finishes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from privplat.core.engine.graph import Step, ancestry
from privplat.core.plan.evaluation import Evaluation, PlannedAttack
from privplat.core.run.commands import command
from privplat.core.run.heartbeat import Heartbeat
from privplat.core.run.judge import Judge
from privplat.core.run.opening import OpenedStudy
from privplat.core.run.records import Recorder, setting_of
from privplat.core.run.setup import PreparedStudy
from privplat.core.run.stopping import proven, until_leak
from privplat.core.run.stored import headline
from privplat.errors import InputError
from privplat.storage import queries, seeds


@dataclass
class Report:
    """What one run found, as JSON values."""

    results: list[dict[str, Any]] = field(default_factory=list)
    summary: list[dict[str, Any]] = field(default_factory=list)
    steps: dict[str, int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    max_leak: float | None = None
    store: Path | None = None
    each_seed: list[dict[str, Any]] = field(default_factory=list)
    """The summary, before the seeds are joined."""

    @property
    def exit_status(self) -> int:
        hidden = [row for row in self.summary if row["role"] == "hide"]
        if self.max_leak is not None and any(row["verdict"] != "none-found" for row in hidden):
            return 3
        return 1 if self.failures else 0

    @classmethod
    def over_seeds(cls, reports: Sequence[Self]) -> Self:
        """It has every seed's results, and one summary of them."""
        summary = [row for report in reports for row in report.summary]
        return cls(
            results=[row for report in reports for row in report.results],
            summary=seeds.summaries(summary, [{row["setting"]: row["seed"] for row in summary}] * (len(reports) > 1)),
            steps={name: sum(report.steps[name] for report in reports) for name in reports[0].steps},
            failures=[failure for report in reports for failure in report.failures],
            warnings=list(dict.fromkeys(warning for report in reports for warning in report.warnings)),
            max_leak=reports[0].max_leak,
            store=reports[0].store,
            each_seed=summary,
        )


def run_study(opened: OpenedStudy) -> Report:
    with ExitStack() as stack:
        (prepared := PreparedStudy(opened, stack)).tell_reach()
        runner = Runner(prepared, stack)
        runner.run_all()
    return runner.report


class Runner:
    """One run in the store. It is marked as ended when `stack` is left."""

    def __init__(self, prepared: PreparedStudy, stack: ExitStack) -> None:
        self.prepared, self.study = prepared, (study := prepared.study)
        planner, cohort = prepared.planner, prepared.cohort
        self._report = Report(warnings=prepared.warnings, max_leak=study.max_leak, store=study.store)
        self._ahead = [_keys(evaluation.steps) for evaluation in prepared.evaluations]
        keys = _keys([planner.duplicates]).union(*self._ahead)
        self.heartbeat = stack.enter_context(
            Heartbeat.of_new_run(study, cohort, prepared.hardware, prepared.watcher, keys)
        )
        self.executor = prepared.executor(self.heartbeat.store.cache, self.heartbeat, stack)
        self._recorder = Recorder(study, cohort, prepared.hardware, self.executor)
        self._judge = Judge(study, cohort, planner, self.executor, prepared.registry.problems)
        self._planned = keys
        self._optional: set[str] = set()
        self._unproven: dict[str, tuple[Evaluation, PlannedAttack]] = {}
        self._settle([planner.decode])
        if self._report.failures:
            raise InputError(self._report.failures[0])
        self._settle([planner.duplicates])
        self._setting = setting_of(study, cohort, self.executor.meta(planner.decode))

    @property
    def report(self) -> Report:
        counts = Counter(outcome.status for outcome in self.executor.outcomes.values())
        return replace(self._report, steps={name: counts[name] for name in ("computed", "cached", "failed")})

    def run_all(self) -> None:
        """The study's own evaluations."""
        study, evaluations, judge = self.study, self.prepared.evaluations, self._judge
        for planned in evaluations:
            if not (study.stop_at_leak and judge.has_verdict(planned)):
                self.executor.expect(planned.steps)
        for planned in evaluations:
            if study.stop_at_leak and judge.has_verdict(planned):
                planned = until_leak(planned, self.executor, study.tolerance, self._settle)
            elif judge.has_verdict(planned):
                self._unproven = {one.score.key: (planned, one) for one in planned.attacks}
            self._ahead.pop(0)
            row = self.finish(planned)
            if row["verdict"] and self._ahead:
                self.heartbeat.tell(f"{_name(planned)}: {row['verdict']}")

    def finish(self, planned: Evaluation, thorough: bool = True) -> dict[str, Any]:
        """Compute, judge and store it, and return its summary. If `thorough`, with its controls and growth curves."""
        judge, setting, heartbeat = self._judge, self._setting, self.heartbeat
        self.compute(planned.steps)
        self._unproven.clear()
        planned = headline(planned, self.executor, self.study.tolerance)
        record = self._recorder.evaluation(
            planned, heartbeat.run_id, command(self.study, planned.chain, self.prepared.registry)
        )
        if thorough and (control := judge.control(planned, record)):
            self.compute(control.steps)
            judge.note_control(planned, record, control)
        if thorough and (masked := judge.masked(planned)):
            self.compute(masked.steps)
            judge.note_masked(planned, record, masked)
        if thorough and (growth := judge.growth(planned)):
            # An attacker may be unable to learn from so little. The curve then lacks that point.
            self._optional.update(_keys(growth.steps) - self._planned)
            self.compute(growth.steps)
            record.growth = growth.points(self.executor) or None
        heartbeat.planned(len(set(self.executor.outcomes).union(*self._ahead)))  # Less what was skipped.
        judge.conclude(planned, record)
        self._report.results += queries.result_rows(setting, record)
        earlier = heartbeat.store.save(setting, record, partial(judge.conclude_stored, planned, record))
        record.findings = [*record.findings, *earlier]
        self._report.summary.append(row := queries.summary_row(setting, record))
        return row

    def compute(self, steps: list[Step]) -> None:
        """They may be work that only the results so far could call for."""
        if more := _keys(steps) - self._planned:
            self.heartbeat.store.use(self.heartbeat.run_id, more)
            self.heartbeat.planned(len(_keys(steps).union(self.executor.outcomes, *self._ahead)))
        self._settle(steps)

    def _settle(self, steps: list[Step]) -> None:
        for step, outcome in self.executor.run(steps):
            if outcome.status == "failed" and outcome.error is not None and step.key not in self._optional:
                self._report.failures.append(outcome.error)
            if outcome.done and outcome.note:
                self._report.warnings.append(f"{step.label}: {outcome.note}")
                self.heartbeat.warn(self._report.warnings[-1])
            if outcome.status in ("computed", "failed"):
                self.heartbeat.log(step, outcome)
            if outcome.status == "computed" and step.key in self._unproven:
                planned, attack = self._unproven[step.key]
                if low := proven(planned, attack, self.executor, self.study.tolerance):
                    self.heartbeat.tell(
                        f"{_name(planned)}: leak, of at least {low:.3f} by {attack.label}. Attacks go on"
                    )
                    self._unproven.clear()


def _name(planned: Evaluation) -> str:
    return f"{planned.victims.target.name} of {planned.chain.label}"


def _keys(steps: list[Step]) -> set[str]:
    return {step.key for step in ancestry(steps)}
