"""`privplat tune`: the search, the audit of its winner on the reserved victims, and the file."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from privplat.core.config.chain import Chain
from privplat.core.config.command_line import typed
from privplat.core.config.registry import Registry
from privplat.core.config.study import Study
from privplat.core.engine.graph import Watcher, mapped
from privplat.core.interface.context import Context
from privplat.core.interface.plugin import Plugin
from privplat.core.run.opening import OpenedStudy
from privplat.core.run.runner import Runner
from privplat.core.run.setup import PreparedStudy
from privplat.core.steps.defense import rows_of
from privplat.errors import InputError, PrivplatError
from privplat.protecting import exporting
from privplat.protecting.saved_defense import SUFFIX, Fitted, Origin
from privplat.storage import victims
from privplat.storage.store import Store
from privplat.tuning import candidates, causes
from privplat.tuning.search import MOST_CONFIRMED, search
from privplat.tuning.trials import Bench, Trial

SAMPLE = 2000
_FIXED = ("split", "folds", "attack", "unseen", "stop_at_leak", "repeats")


@dataclass
class Tuning:
    """What one search found, as JSON values."""

    budget: float
    defense: str | None = None
    """The winner, or else the nearest that was reached."""
    saved: str | None = None
    next: str | None = None
    """The command that applies it."""
    summary: list[dict[str, Any]] = field(default_factory=list)
    """That defense's: on the reserved victims if it met them, and otherwise on the development ones."""
    causes: list[dict[str, str]] = field(default_factory=list)
    """Why nothing was saved."""
    victims_used: int = 0
    """How many audits in this store the reserved victims have had."""
    trials: list[dict[str, Any]] = field(default_factory=list)
    steps: dict[str, int] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return 0 if self.saved else 3


def tune(study: Study, out: Path, watcher: Watcher) -> Tuning:
    if study.max_leak is None:
        raise InputError("tune needs a budget: give --max-leak")
    for name in (name for name in _FIXED if getattr(study, name) != Study.model_fields[name].default):
        raise InputError(f"tune chooses its own splits and attacks, with one seed: leave out {name}")
    exporting.require_target(out, [SUFFIX])
    registry = Registry(study.plugins_dir)
    start, named = candidates.read(study, registry)
    # A saved defense holds no stored release, so one that needs no remedy is saved as `none`.
    plain = start if start and Chain.of(start).defenses else (*start, registry.one("defense", "none"))
    with ExitStack() as stack:
        reserved = _prepared(study, "final", plain, watcher, stack)
    if not reserved.cohort.keep:
        raise InputError("tune finds the most useful defense, so say what for: give --keep")
    Origin.of(Chain.of(plain), reserved.cohort)  # It refuses what could not be saved.
    hidden = [one for one in reserved.evaluations if one.role == "hide"]

    with ExitStack() as stack:
        runner = Runner(_prepared(study, "development", plain, watcher, stack), stack)
        goals = [[one.role, one.victims.target.name] for one in reserved.evaluations]
        search_run, noted = runner.heartbeat.run_id, {"budget": study.max_leak, "goals": goals}
        runner.heartbeat.store.annotate(search_run, tuning=noted)
        bench = Bench(runner, {one.victims.target.name: one.victims.effective_subjects for one in hidden}, len(start))
        best = _searched(runner, bench, start, plain, named, registry)
    trials, report = list(map(_as_row, bench.trials.values())), runner.report
    found = Tuning(
        study.max_leak, best.chain.label if best else None, trials=trials, steps=report.steps, failures=report.failures
    )
    few = causes.too_few(hidden, len(set(reserved.cohort.subjects.tolist())), study.max_leak)
    # The reserved victims are spent only on what has a chance.
    if (
        best
        and not few
        and not best.obstacles
        and all(
            row["score"] is not None and row["score"] < study.max_leak for row in best.rows if row["role"] == "hide"
        )
    ):
        _audit(study, best.chain, out, watcher, found)
    else:
        found.summary = best.rows if best else []
        others = (one for one in causes.of_search(best, study.max_leak) if not few or one["code"] != few["code"])
        found.causes = [*filter(None, [few]), *others]
    with Store(study.store) as store:
        store.annotate(search_run, tuning=noted | {"choice": found.defense if found.saved else None})
        cohort = reserved.cohort
        found.victims_used = victims.uses(store, [cohort.files[row] for row in hidden[0].folds[0].hide.score])
    return found


def _prepared(study: Study, split: str, links: Sequence[Plugin], watcher: Watcher, stack: ExitStack) -> PreparedStudy:
    changed = study.model_copy(update={"split": split, "folds": 1, "defense": [tuple(links)]})
    return PreparedStudy(OpenedStudy(changed, watcher), stack)


def _searched(
    runner: Runner,
    bench: Bench,
    start: Sequence[Plugin],
    plain: Sequence[Plugin],
    named: list[candidates.Candidate],
    registry: Registry,
) -> Trial | None:
    """The most useful trial that holds, or else the useful one that comes nearest. It has met the whole suite."""
    cohort, planned = runner.prepared.cohort, bench.plan(Chain.of(plain))[0]
    runner.compute(planned.releases)
    if not runner.executor.done(planned.releases[0]):
        raise PrivplatError(runner.report.failures[0])
    given = rows_of(Context(), runner.executor.result(planned.releases[0]), planned.folds[0].hide.learn[:SAMPLE])
    candidates.require_fitting(named, registry, given, cohort)
    bench.screen([Chain.of(plain)])
    search(bench, start, named or list(candidates.usual(registry, given, cohort)), given, runner.study.seed)
    useful = [one for one in bench.trials.values() if one.useful]
    for _ in range(MOST_CONFIRMED if useful else 0):
        if any(one.whole and one.holds for one in useful) or (nearest := max(useful, key=lambda one: one.merit)).whole:
            break
        bench.confirm(nearest, whatever=True)
    return max((one for one in useful if one.whole), key=lambda one: one.merit, default=None)


def _audit(study: Study, chain: Chain, out: Path, watcher: Watcher, found: Tuning) -> None:
    """It saves the very fit that the attackers met."""
    watcher.tell(f"auditing {chain.label} on the reserved victims")
    with ExitStack() as stack:
        runner = Runner(_prepared(study, "final", chain.links, watcher, stack), stack)
        runner.run_all()
        report, defended = runner.report, runner.prepared.evaluations[0].defended[0]
        found.summary, found.failures = report.summary, found.failures + report.failures
        found.steps = {name: count + report.steps[name] for name, count in found.steps.items()}
        if hidden := [row for row in report.summary if row["role"] == "hide" and row["verdict"] != "none-found"]:
            blocking = (one["message"] for row in hidden for one in row["findings"] if one["blocks"])
            found.causes = [
                *causes.of_rows(hidden, found.budget),
                *({"code": "finding", "message": one} for one in blocking),
            ]
            found.causes = found.causes or [{"code": "finding", "message": row["reason"]} for row in hidden]
            return
        states = mapped(defended.states, runner.executor.result)
        origin = Origin.of(chain, runner.prepared.cohort).scaled_as(
            runner.executor.meta(runner.prepared.planner.decode)
        )
        exporting.write(Fitted(defended.stages, states, origin), out)
        given, made = "NEW.npz" if origin.width else "IMAGES", runner.executor.result(defended.release)
        shared = "shared.npz" if made.arrays["values"].ndim == 2 else "shared"
        found.saved, found.next = str(out), f"privplat apply {given} {typed({'defense': out, 'out': shared})}"


def _as_row(trial: Trial) -> dict[str, Any]:
    scores = {row["target"]: row["score"] for row in trial.rows}
    return {
        "defense": trial.chain.label,
        "scores": scores,
        "whole_suite": trial.whole,
        "holds": trial.whole and trial.holds,
    }
