"""Reads the scores of finished attacks."""

from collections.abc import Iterable

from privplat.core.engine.executor import Executor
from privplat.core.interface.classes import ThreatModel
from privplat.core.interface.sources import Array
from privplat.core.plan.evaluation import Evaluation, PlannedAttack
from privplat.scoring.scores import Strongest, counts


def values_of(attacks: Iterable[PlannedAttack], executor: Executor) -> dict[str, Array]:
    """The per-image values of those that finished, by label."""
    return {one.label: executor.result(one.score).arrays["values"] for one in attacks if executor.done(one.score)}


def strongest(planned: Evaluation, executor: Executor) -> Strongest:
    counted = [one for one in planned.attacks if counts(ThreatModel.of(one.plugin).knows, planned.role)]
    return planned.scorer.strongest(values_of(counted, executor))
