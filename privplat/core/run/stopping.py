"""Tells when a leak is proven before all attacks have run, and cuts an evaluation short there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import Step
from privplat.core.plan.evaluation import Evaluation, PlannedAttack
from privplat.core.run.results import strongest
from privplat.scoring.findings import Finding, finding
from privplat.scoring.scores import Scorer
from privplat.scoring.verdicts import Evidence

_UNCHECKED = ("check-failed", "defense-doubt", "kept-at-floor", "part-tells")


def proven(planned: Evaluation, attack: PlannedAttack, executor: Executor, tolerance: float) -> float | None:
    """Its lower bound, if that is above the tolerance however many of the other attacks were looked at first."""
    if not executor.done(attack.score) or (scored := executor.result(attack.score)).meta["low"] <= tolerance:
        return None
    (estimate,) = early_scorer(planned).together([scored.arrays["values"]])
    return estimate.low if estimate.low > tolerance else None


def early_scorer(planned: Evaluation) -> Scorer:
    return replace(planned.scorer, looks=len(planned.attacks) + len(planned.parts))


def marked(evidence: Evidence, planned: Evaluation, earlier: Sequence[Finding]) -> Evidence:
    """A score is partial from a run that stopped until runs have done the rest. `earlier` findings are the store's."""
    found = list(evidence.findings)
    if planned.partial:  # It has not looked for these again.
        found += [one for one in earlier if one["code"] in _UNCHECKED and one not in found]
    if not evidence.missing or not (planned.partial or any(one["code"] == "stopped-at-leak" for one in earlier)):
        return replace(evidence, findings=found, scorer=replace(evidence.scorer, looks=0))
    message = "the score is partial: attacks stopped at the first proof of a leak, and others may get more"
    looks = planned.scorer.looks or len(evidence.attackers) + len(evidence.missing)
    found.append(finding("stopped-at-leak", message))
    return replace(evidence, findings=found, scorer=replace(evidence.scorer, looks=looks))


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
