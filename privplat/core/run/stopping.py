"""Tells when a leak is proven before all attacks have run, and cuts an evaluation short there."""

from collections.abc import Callable
from dataclasses import replace

from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import Step
from privplat.core.plan.evaluation import Evaluation, PlannedAttack
from privplat.core.run.results import strongest
from privplat.scoring.scores import Scorer


def proven(planned: Evaluation, attack: PlannedAttack, executor: Executor, tolerance: float) -> float | None:
    """Its lower bound, if that is above the tolerance however many of the other attacks were looked at first."""
    if not executor.done(attack.score) or (scored := executor.result(attack.score)).meta["low"] <= tolerance:
        return None
    (estimate,) = early_scorer(planned).together([scored.arrays["values"]])
    return estimate.low if estimate.low > tolerance else None


def early_scorer(planned: Evaluation) -> Scorer:
    return replace(planned.scorer, looks=len(planned.attacks) + len(planned.parts))


def until_leak(
    planned: Evaluation, executor: Executor, tolerance: float, settle: Callable[[list[Step]], object]
) -> Evaluation:
    """Runs its attacks in turn. Those up to the first proof are kept, without what only `none-found` would need."""
    attacks = planned.by_cost
    for count, attack in enumerate(attacks[:-1], 1):
        settle([attack.score])
        if proven(planned, attack, executor, tolerance):
            short = replace(planned, attacks=attacks[:count], checks=[], parts=[], everyone=None, kept=[])
            short = replace(short, scorer=early_scorer(planned), partial=True)
            if (strongest(short, executor).low or 0) > tolerance:
                return short
    return planned
