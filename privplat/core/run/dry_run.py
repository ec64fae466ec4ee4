"""A dry run: what a study would compute, and what the cache already holds."""

from contextlib import ExitStack
from typing import Any

from privplat.core.engine.executor import DryExecutor
from privplat.core.run.judge import Judge
from privplat.core.run.opening import OpenedStudy
from privplat.core.run.records import Recorder
from privplat.core.run.setup import PreparedStudy
from privplat.core.run.stored import headline
from privplat.storage.store import cache_of


def preview(opened: OpenedStudy) -> dict[str, Any]:
    """Lists of steps' labels. `if_it_fits` has the attacks on a release whose kind is not known until it is made."""
    study, watcher = opened.study, opened.watcher
    with ExitStack() as stack:
        prepared = PreparedStudy(opened, stack)
    planner, executor = prepared.planner, DryExecutor(cache_of(study.store), watcher)
    recorder = Recorder(study, prepared.cohort, prepared.hardware, executor)
    judge = Judge(study, prepared.cohort, planner, executor, prepared.registry.problems)
    settled = list(executor.run([planner.decode, planner.duplicates]))
    for planned in prepared.evaluations:
        settled += executor.run(planned.steps)
        due = any(executor.outcomes[step.key].status == "due" for step in planned.steps)
        planned = planned if due else headline(planned, executor, study.tolerance)
        if not due and (control := judge.control(planned, recorder.evaluation(planned, 0, None))):
            settled += executor.run(control.steps)
        for more in () if due else filter(None, [judge.masked(planned), judge.growth(planned)]):
            settled += executor.run(more.steps)

    doubtful: set[str] = set()
    for step, outcome in settled:
        if outcome.status == "due" and (step.gate or any(need.key in doubtful for need in step.needs)):
            doubtful.add(step.key)
    # A model that only doubtful attacks would use is as doubtful as they are.
    certain = {step.key for one in prepared.evaluations for step in one.steps} - doubtful | {planner.duplicates.key}
    for step, _ in reversed(settled):
        if step.key in certain:
            certain.update(need.key for need in step.needs)
    listed: dict[str, Any] = {"cached": [], "compute": [], "if_it_fits": []}
    for step, outcome in settled:
        if outcome.done:
            listed["cached"].append(step.label)
        elif outcome.status == "due":
            listed["compute" if step.key in certain or not doubtful else "if_it_fits"].append(step.label)
    return listed | {"warnings": prepared.warnings}
