"""What may be concluded about a hidden target. A leak needs one attacker. Its absence needs much more."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from privplat.errors import some
from privplat.scoring.exposure import FALSE_POSITIVE_RATE, Exposure
from privplat.scoring.power import subjects_to_settle
from privplat.scoring.scores import Scorer, Strongest
from privplat.scoring.statistics import Array
from privplat.text import DETAILS

DEFAULT_TOLERANCE = 0.05
FEW_SUBJECTS = 30
_FALSE_ALARMS = 0.1


@dataclass(frozen=True)
class Attacker:
    name: str
    knows: str
    values: Array
    exposure: Exposure
    control: float | None
    """The lower bound of its score on the control, simultaneous with those of the others that met it."""


@dataclass(frozen=True)
class Evidence:
    scorer: Scorer
    attackers: Sequence[Attacker]
    subjects: int
    """Of the whole study."""
    missing: Sequence[str] = ()
    """The attacks of the suite that fit this release, and have no result."""
    doubts: Sequence[str] = ()
    """Other reasons why no leak can be ruled out."""


@dataclass(frozen=True)
class Judgement:
    verdict: str
    reason: str
    subjects_needed: int | None = None


def judge(evidence: Evidence, best: Strongest, tolerance: float) -> Judgement:
    if best.score is None or best.low is None or best.high is None:
        return Judgement("inconclusive", "no attack on it finished")
    if best.low > tolerance:
        return Judgement("leak", f"the score is at least {best.low:.3f}, above the tolerance of {tolerance:g}")
    obstacles, needed = list(_obstacles(evidence, tolerance)), None
    bound, smallest = f"the score is at most {best.high:.3f}", evidence.scorer.smallest_tolerance
    fewest = evidence.subjects * FEW_SUBJECTS / evidence.scorer.worth
    if best.high >= tolerance or fewest > evidence.subjects:
        if smallest > tolerance or best.high < tolerance:
            bound = f"the score may be as high as {best.high:.3f}, and these subjects are too few for a tolerance of "
            bound += f"{tolerance:g}"
        else:
            bound = f"the score may be as high as {best.high:.3f}, and the tolerance is {tolerance:g}"
        if best.score > tolerance:
            needed = subjects_to_settle(evidence.subjects, best.score - best.low, best.score - tolerance)
        else:
            margin = max(best.high - best.score, smallest)
            needed = subjects_to_settle(evidence.subjects, margin, tolerance - best.score)
        if needed is not None:
            needed = max(needed, round(fewest))
            bound += f": about {needed:,} subjects would settle that"
    elif not obstacles:
        count = len(evidence.attackers)
        return Judgement("none-found", f"{bound} against {count} attackers, below the tolerance of {tolerance:g}")
    return Judgement("inconclusive", "; ".join([bound, *obstacles]), needed)


def detail(evidence: Evidence) -> Strongest | None:
    """For pixels, and for a label of more than two classes: the strongest attacker by the second, finer score."""
    finer = evidence.scorer.detail(evidence.attackers[0].values) if evidence.attackers else None
    return finer.strongest({one.name: one.values for one in evidence.attackers}) if finer else None


def _obstacles(evidence: Evidence, tolerance: float) -> Iterator[str]:
    attackers = evidence.attackers
    yield from evidence.doubts
    sharpest = min(attackers, key=lambda one: one.exposure.chance)
    if sharpest.exposure.chance * len(attackers) < _FALSE_ALARMS:
        yield (
            f"a minority is exposed: {sharpest.name} singles out {sharpest.exposure.found} subjects at a "
            f"false-positive rate of {FALSE_POSITIVE_RATE:.1%}, where luck gives {sharpest.exposure.expected:.1f}"
        )
    kind = evidence.scorer.kind
    if (fine := detail(evidence)) and fine.high is not None and fine.high >= tolerance:
        yield f"{DETAILS[kind]} {fine.attack} scores {fine.score:.3f}, and the bound is {fine.high:.3f}"
    if kind != "pixels":
        for one, own in zip(attackers, evidence.scorer.together([one.values for one in attackers]), strict=True):
            if own.high < -tolerance:
                yield f"{one.name} is so reliably wrong, at {own.value:.3f}, that its answers can be read backwards"
    if evidence.missing:
        yield f"the whole suite did not run: {some(evidence.missing, 3)} left no result"
    if not any(one.knows == "informed" for one in attackers):
        yield "no informed attacker ran"
    if not any(one.control is not None and one.control > min(tolerance, DEFAULT_TOLERANCE) for one in attackers):
        yield "these attackers show no leak in the control either"
