"""Runs a study: checks it, plans it, computes what is not cached, and stores each evaluation as it finishes."""

from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from privplat.core.cohort import load_cohort
from privplat.core.context import choose_device, choose_precision, device_name
from privplat.core.graph import Executor, Hardware, Step, Watcher, ancestry
from privplat.core.plan import Planner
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
        device = choose_device(study.device)
        cohort = load_cohort(study, registry)
    finally:
        # Said even if the study is refused: a plugin that did not load is often why its name is unknown.
        report.warnings = registry.problems
        for problem in registry.problems:
            watcher.warn(problem)
    if study.max_leak is not None and not cohort.hide:
        raise InputError("--max-leak has nothing to judge: the study hides no target")
    hardware = Hardware(device, choose_precision(study.precision, device))
    planner = Planner(study, cohort, registry, hardware)
    evaluations = planner.evaluations(selection)
    work = [{step.key for step in ancestry(evaluation.steps)} for evaluation in evaluations]
    watcher.planned(len(set().union(*work)))

    with Store(study.store, create=True) as store:
        executor = Executor(store.cache, watcher)
        recorder = Recorder(study, cohort, hardware, executor, registry.problems)
        run_id = store.start_run(study.as_json(), device_name(device))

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
        setting = recorder.setting(planner.decode)
        for number, planned in enumerate(evaluations):
            settle(planned.steps)
            watcher.planned(len(set(executor.outcomes).union(*work[number + 1 :])))  # Less what was skipped.
            record = recorder.evaluation(planned, run_id)
            row = queries.summary_row(setting, record)
            report.results += queries.result_rows(setting, record)
            row["flags"] += store.save(setting, record, partial(recorder.conclude, planned))
            report.summary.append(row)
        store.finish_run(run_id)

    counts = Counter(outcome.status for outcome in executor.outcomes.values())
    report.steps = {"computed": counts["computed"], "cached": counts["cached"], "failed": counts["failed"]}
    return report
