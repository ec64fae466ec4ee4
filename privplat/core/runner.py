"""Runs a study: checks it, plans it, computes what is not cached, and stores each evaluation as it finishes."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from privplat.core.cohort import load_cohort
from privplat.core.commands import command
from privplat.core.context import device_name
from privplat.core.graph import Executor, Hardware, Step, Watcher, ancestry
from privplat.core.judging import Judge
from privplat.core.plan import Planner
from privplat.core.plan.parts import Evaluation
from privplat.core.pulse import Pulse
from privplat.core.records import Recorder
from privplat.core.registry import Registry
from privplat.core.selection import Selection
from privplat.core.study import Study
from privplat.errors import InputError
from privplat.storage import queries, schema
from privplat.storage.store import Store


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


def run_study(study: Study, watcher: Watcher) -> Report:
    report = Report(max_leak=study.max_leak)
    registry = Registry(study.plugins_dir)
    try:
        selection = Selection(study, registry)
        hardware = Hardware.chosen(study.device, study.precision)
        cohort = load_cohort(study, registry, selection.chains)
    finally:
        # Said even if the study is refused: a plugin that did not load is often why its name is unknown.
        report.warnings = list(registry.problems)
        for problem in registry.problems:
            watcher.warn(problem)
    if study.max_leak is not None and not cohort.hide:
        raise InputError("--max-leak has nothing to judge: the study hides no target")
    planner = Planner(study, cohort, registry, hardware)
    evaluations = planner.evaluations(selection)
    for label, joined in cohort.stored.items():
        for remark in joined.remarks:
            report.warnings.append(f"{label}: {remark}")
            watcher.warn(report.warnings[-1])
    for line in dict.fromkeys(_reach(one, study) for one in evaluations if one.role == "hide" and study.gives_verdicts):
        watcher.tell(line)
    work = [_keys(evaluation.steps) for evaluation in evaluations]

    with ExitStack() as stack:
        store = stack.enter_context(Store(study.store, create=True))
        run_id = store.start_run(study.as_json(), device_name(hardware.device))
        watcher = stack.enter_context(Pulse(watcher, store, run_id))
        watcher.planned(len(set().union(*work)))
        executor = Executor(store.cache, watcher)
        recorder = Recorder(study, cohort, hardware, executor)
        judge = Judge(study, cohort, planner, executor, registry.problems)

        def settle(steps: list[Step]) -> None:
            for step, outcome in executor.run(steps):
                if outcome.status == "failed" and outcome.error is not None:
                    report.failures.append(outcome.error)
                if outcome.status in ("computed", "failed"):
                    logged = {name: getattr(outcome, name) for name in ("error", "trace", "seconds", "curves")}
                    store.log_step(schema.StepLog(run_id=run_id, key=step.key, label=step.label, **logged))

        settle([planner.decode])
        if report.failures:
            raise InputError(report.failures[0])
        settle([planner.duplicates])
        setting = recorder.setting(planner.decode)
        for number, planned in enumerate(evaluations):
            settle(planned.steps)
            record = recorder.evaluation(planned, run_id, command(study, planned.chain, registry))
            if doubted := judge.doubted(planned, record):
                control = planner.control(planned, judge.release_kind(planned), doubted)
                checks = [cell.score for cell in control.cells]
                watcher.planned(len(set(executor.outcomes).union(_keys(checks), *work[number + 1 :])))
                settle(checks)
                judge.note_control(planned, record, control)
            watcher.planned(len(set(executor.outcomes).union(*work[number + 1 :])))  # Less what was skipped.
            judge.conclude(planned, record)
            report.results += queries.result_rows(setting, record)
            earlier = store.save(setting, record, partial(judge.conclude_stored, planned, record))
            record.flags = [*record.flags, *earlier]
            report.summary.append(queries.summary_row(setting, record))

    counts = Counter(outcome.status for outcome in executor.outcomes.values())
    report.steps = {"computed": counts["computed"], "cached": counts["cached"], "failed": counts["failed"]}
    return report


def _keys(steps: list[Step]) -> set[str]:
    return {step.key for step in ancestry(steps)}


def _reach(planned: Evaluation, study: Study) -> str:
    victims = planned.victims
    line = f"{victims.target.name}: the smallest tolerance that these subjects can support is "
    line += f"{victims.smallest_tolerance:.3f}"
    if victims.smallest_tolerance > study.tolerance:
        line += f". At {study.tolerance:g}, this study can show a leak but cannot rule one out"
    return line
