"""How a hidden target's score grows with the photos of each person, and with the attacker's own data."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from privplat.core.engine.executor import Executor
from privplat.core.engine.graph import Step
from privplat.core.interface.classes import ThreatModel
from privplat.core.plan.evaluation import Evaluation, PlannedAttack
from privplat.core.run.results import strongest, values_of
from privplat.scoring.findings import Finding, finding
from privplat.scoring.scores import NOTICEABLE
from privplat.storage import schema
from privplat.text import GROWTH

PHOTOS = (2, 5, 10)
SHARES_OF_DATA = (1 / 4, 1 / 2)
FEWEST_SUBJECTS = 8


@dataclass(frozen=True)
class Growth:
    """For `photos` and for `subjects`: the attackers who have each count of them. The strongest gives the point."""

    planned: Evaluation
    curves: dict[str, dict[int, list[PlannedAttack]]]

    @property
    def steps(self) -> list[Step]:
        return [one.score for curve in self.curves.values() for attacks in curve.values() for one in attacks]

    def points(self, executor: Executor) -> dict[str, list[dict[str, Any]]]:
        """The last of each curve has a `rise`: its gain on the one before if that is beyond doubt, and otherwise 0."""
        # The luckiest of many attackers who found nothing falls back when it is repeated, which would look like a rise.
        scorer, shown, curves = self.planned.scorer, strongest(self.planned, executor).low, {}
        for name, curve in self._values(executor).items():
            curves[name] = [{"count": count, **asdict(scorer.strongest(values))} for count, values in curve.items()]
            *_, before, after = ([*values.values()] for values in curve.values())
            gain = scorer.difference(after, before)
            curves[name][-1]["rise"] = gain.value if shown and gain.low > NOTICEABLE else 0
        return curves

    def _values(self, executor: Executor) -> dict[str, dict[int, dict[str, Any]]]:
        """Of the curves that have two points or more."""
        curves = {
            name: {count: values for count, attacks in curve.items() if (values := values_of(attacks, executor))}
            for name, curve in self.curves.items()
        }
        return {name: curve for name, curve in curves.items() if len(curve) > 1}


def plan_growth(planned: Evaluation, executor: Executor, tolerance: float) -> Growth:
    """Once the attacks are done. Only the strongest is repeated, and not if the user asked for just that attack."""
    done = [one for one in planned.attacks if executor.done(one.score)]
    done.sort(key=lambda one: executor.meta(one.score)["value"], reverse=True)
    curves = {}
    if done and not done[0].named:
        # After a leak no verdict hangs on the curve, and a cheaper attacker that is as good will do.
        leaks = (strongest(planned, executor).low or 0) > tolerance
        enough = executor.meta(done[0].score)["value"] - NOTICEABLE * leaks
        best = next(one for one in planned.by_cost if executor.meta(one.score).get("value", -np.inf) >= enough)
        counts = [count for share in SHARES_OF_DATA if (count := int(share * best.subjects)) >= FEWEST_SUBJECTS]
        curves["subjects"] = {count: [best.limited(subjects=count)] for count in counts} | {best.subjects: [best]}
        curves["photos"] = _by_photos(planned, done)
    return Growth(planned, curves)


def _by_photos(planned: Evaluation, done: list[PlannedAttack]) -> dict[int, list[PlannedAttack]]:
    """An attacker who pools another's guesses needs no new fitting for a smaller set of photos."""
    alone = [one for one in done if not ThreatModel.of(one.plugin).pseudonyms]
    pooling = [one for one in done if ThreatModel.of(one.plugin).pseudonyms]
    # An identity's first photo is in the gallery.
    photos = np.unique(planned.victims.subjects, return_counts=True)[1] - bool(planned.victims.lineups)
    if not pooling or not alone or photos.max() < 2:
        return {}
    # The last step must be one that many victims can take, or it would hide a rise.
    usual = np.quantile(photos[photos > 0], 0.75)
    between = {count: [*alone, pooling[0].limited(photos=count)] for count in PHOTOS if count < usual}
    return {1: alone} | between | {int(photos.max()): done}


def rises(record: schema.Evaluation) -> Iterator[Finding]:
    """A rise bars `none-found` if one more like it could pass the tolerance."""
    for name, (*_, before, last) in (record.growth or {}).items():
        if rise := last["rise"]:
            message = (
                f"the score is still rising, by {rise:.3f} from {before['count']} to {last['count']} {GROWTH[name]}"
            )
            blocks = last["high"] + rise >= record.tolerance
            if name == "photos":
                yield finding("rises-with-photos", message, blocks=blocks)
            else:
                yield finding("rises-with-data", message, blocks=blocks)
