"""Decides which parts of a stored file tell a hidden target, from the scans of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from privplat.core.engine.executor import Executor
from privplat.core.plan.evaluation import Evaluation, Part
from privplat.scoring.scores import Scorer

_FALSE_ALARMS = 0.005
"""Of the search for an exposed minority, over all parts."""


@dataclass(frozen=True)
class Telling:
    part: Part
    finding: str
    blocks: bool
    """Whether it bars `none-found` by itself."""


def telling_parts(planned: Evaluation, scorer: Scorer, executor: Executor, tolerance: float) -> Iterator[Telling]:
    done = [part for part in planned.parts if executor.done(part.cell.score)]
    for part in planned.parts:
        if executor.outcomes[part.cell.score.key].error:
            yield Telling(part, f"{part.what} could not be scanned", True)
    if not done:
        return
    scans = [executor.result(part.cell.score) for part in done]
    values = [scan.arrays["values"] for scan in scans]
    scorers = filter(None, [scorer, scorer.detail(values[0])])
    for part, scan, *estimates in zip(done, scans, *(one.together(values) for one in scorers), strict=True):
        best, exposure = max(estimates, key=lambda one: one.low), scan.meta["exposure"]
        remedy = f". {part.remedy}" if part.remedy else ""
        if best.low > (tolerance if part.speculative else 0):
            shown = estimates[0] if estimates[0].low > 0 else best
            finding = f"it can be told from {part.what}, with a score of {shown.value:.3f}"
            yield Telling(part, finding + remedy, best.high >= tolerance)
        elif exposure["chance"] * len(done) < _FALSE_ALARMS and not part.speculative:
            yield Telling(part, f"{exposure['found']} subjects are singled out by {part.what}{remedy}", True)


def with_scans(planned: Evaluation, found: list[Telling]) -> Evaluation:
    """The scans that found something join the attacks. The others would only add noise to the upper bound."""
    return replace(planned, cells=[*planned.cells, *(one.part.cell for one in found if one.part.scored)])
