"""Runs a study: computes what is not cached, and stores each evaluation as it finishes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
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
        )


def run_study(opened: OpenedStudy) -> Report:
    study, watcher = opened.study, opened.watcher
    with ExitStack() as stack:
        prepared = PreparedStudy(opened, stack)
        planner, cohort, evaluations = prepared.planner, prepared.cohort, prepared.evaluations
        report = Report(warnings=prepared.warnings, max_leak=study.max_leak)
        work = [_keys(evaluation.steps) for evaluation in evaluations]

        keys = _keys([planner.duplicates]).union(*work)
        heartbeat = stack.enter_context(Heartbeat.of_new_run(study, cohort, prepared.hardware, watcher, keys))
        store, run_id = heartbeat.store, heartbeat.run_id
        executor = prepared.executor(store.cache, heartbeat, stack)
        recorder = Recorder(study, cohort, prepared.hardware, executor)
        judge = Judge(study, cohort, planner, executor, prepared.registry.problems)

        optional: set[str] = set()
        unproven: dict[str, tuple[Evaluation, PlannedAttack]] = {}

        def settle(steps: list[Step]) -> None:
            for step, outcome in executor.run(steps):
                if outcome.status == "failed" and outcome.error is not None and step.key not in optional:
                    report.failures.append(outcome.error)
                if outcome.done and outcome.note:
                    report.warnings.append(f"{step.label}: {outcome.note}")
                    heartbeat.warn(report.warnings[-1])
                if outcome.status in ("computed", "failed"):
                    heartbeat.log(step, outcome)
                if outcome.status == "computed" and step.key in unproven:
                    planned, attack = unproven[step.key]
                    if low := proven(planned, attack, executor, study.tolerance):
                        watcher.tell(f"{_name(planned)}: leak, of at least {low:.3f} by {attack.label}. Attacks go on")
                        unproven.clear()

        def follow_up(steps: list[Step], ahead: list[set[str]]) -> None:
            """Work that only the results so far could call for."""
            store.use(run_id, more := _keys(steps))
            heartbeat.planned(len(more.union(executor.outcomes, *ahead)))
            settle(steps)

        settle([planner.decode])
        if report.failures:
            raise InputError(report.failures[0])
        settle([planner.duplicates])
        setting = setting_of(study, cohort, executor.meta(planner.decode))
        for planned in evaluations:
            if not (study.stop_at_leak and judge.has_verdict(planned)):
                executor.expect(planned.steps)
        for number, planned in enumerate(evaluations):
            if study.stop_at_leak and judge.has_verdict(planned):
                planned = until_leak(planned, executor, study.tolerance, settle)
            elif judge.has_verdict(planned):
                unproven.update({one.score.key: (planned, one) for one in planned.attacks})
            settle(planned.steps)
            unproven.clear()
            planned = headline(planned, executor, study.tolerance)
            record = recorder.evaluation(planned, run_id, command(study, planned.chain, prepared.registry))
            if control := judge.control(planned, record):
                follow_up(control.steps, work[number + 1 :])
                judge.note_control(planned, record, control)
            if masked := judge.masked(planned):
                follow_up(masked.steps, work[number + 1 :])
                judge.note_masked(planned, record, masked)
            if growth := judge.growth(planned):
                # An attacker may be unable to learn from so little. The curve then lacks that point.
                optional.update(_keys(growth.steps) - keys)
                follow_up(growth.steps, work[number + 1 :])
                record.growth = growth.points(executor) or None
            heartbeat.planned(len(set(executor.outcomes).union(*work[number + 1 :])))  # Less what was skipped.
            judge.conclude(planned, record)
            report.results += queries.result_rows(setting, record)
            earlier = store.save(setting, record, partial(judge.conclude_stored, planned, record))
            record.findings = [*record.findings, *earlier]
            report.summary.append(queries.summary_row(setting, record))
            if record.verdict and number + 1 < len(evaluations):
                watcher.tell(f"{_name(planned)}: {record.verdict}, since {record.reason}")

    counts = Counter(outcome.status for outcome in executor.outcomes.values())
    report.steps = {"computed": counts["computed"], "cached": counts["cached"], "failed": counts["failed"]}
    return report


def _name(planned: Evaluation) -> str:
    return f"{planned.victims.target.name} of {planned.chain.label}"


def _keys(steps: list[Step]) -> set[str]:
    return {step.key for step in ancestry(steps)}
