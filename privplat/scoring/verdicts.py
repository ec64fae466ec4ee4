"""What may be concluded about a hidden target. A leak needs one attacker. Its absence needs much more."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from privplat.errors import some
from privplat.scoring.exposure import FALSE_ALARMS, FALSE_POSITIVE_RATE, Exposure
from privplat.scoring.findings import Finding, finding
from privplat.scoring.scores import Scorer, Strongest
from privplat.scoring.statistics import Array

DEFAULT_TOLERANCE = 0.05
FEW_SUBJECTS = 30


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
    findings: Sequence[Finding] = ()

    @cached_property
    def strongest(self) -> Strongest:
        return self.scorer.strongest({one.name: one.values for one in self.attackers})

    def sharpest(self, tolerance: float) -> tuple[Attacker, Exposure]:
        """The attacker who singles out the most people, beyond what an even leak within the tolerance would."""
        return min(((one, one.exposure.beyond(tolerance)) for one in self.attackers), key=lambda pair: pair[1].chance)

    @cached_property
    def finer(self) -> Strongest | None:
        """The strongest attacker by the second score, where the target has one."""
        scorer = self.scorer.finer(self.attackers[0].values) if self.attackers else None
        return scorer.strongest({one.name: one.values for one in self.attackers}) if scorer else None


@dataclass(frozen=True)
class Judgement:
    verdict: str
    reason: str
    subjects_needed: int | None = None
    unmet: Sequence[Finding] = ()
    """The conditions of `none-found` that the attackers' own results fail."""


def judge(evidence: Evidence, tolerance: float) -> Judgement:
    best, smallest = evidence.strongest, evidence.scorer.smallest_tolerance
    if best.score is None or best.low is None or best.high is None:
        return Judgement("inconclusive", "no attack on it finished")
    if best.low > tolerance:
        return Judgement("leak", f"the score is at least {best.low:.3f}, above the tolerance of {tolerance:g}")
    unmet, needed = list(_unmet(evidence, tolerance)), None
    obstacles = [one["message"] for one in (*evidence.findings, *unmet) if one["blocks"]]
    bound = f"the score is at most {best.high:.3f}"
    fewest = evidence.subjects * FEW_SUBJECTS / evidence.scorer.effective_subjects
    if best.high >= tolerance or fewest > evidence.subjects:
        too_few = smallest > tolerance or best.high < tolerance
        clause = "these subjects are too few for a tolerance of" if too_few else "the tolerance is"
        bound = f"the score may be as high as {best.high:.3f}, and {clause} {tolerance:g}"
        margin = best.score - best.low if best.score > tolerance else max(best.high - best.score, smallest)
        if (needed := subjects_to_settle(evidence.subjects, margin, abs(best.score - tolerance))) is not None:
            needed = max(needed, round(fewest))
            bound += f": about {needed:,} subjects would settle that"
    elif not obstacles:
        count = len(evidence.attackers)
        return Judgement("none-found", f"{bound} against {count} attackers, below the tolerance of {tolerance:g}")
    return Judgement("inconclusive", "; ".join([bound, *obstacles]), needed, unmet)


def subjects_to_settle(subjects: int, margin: float, gap: float) -> int | None:
    """About how many subjects would shrink an interval's `margin` to `gap`, to two digits. None if no number would."""
    if gap < 1e-6:  # A rounding error would ask for more people than a database can count.
        return None
    needed = max(subjects + 1, subjects * (margin / gap) ** 2)
    unit = 10 ** max(0, int(math.log10(needed)) - 1)
    return math.ceil(needed / unit) * unit


def _unmet(evidence: Evidence, tolerance: float) -> Iterator[Finding]:
    attackers, scorer = evidence.attackers, evidence.scorer
    sharpest, exposure = evidence.sharpest(tolerance)
    if exposure.chance * len(attackers) < FALSE_ALARMS:
        yield finding(
            "minority-exposed",
            f"a minority is exposed: {sharpest.name} singles out {exposure.found} subjects at a "
            f"false-positive rate of {FALSE_POSITIVE_RATE:.1%}, where {exposure.expected:.1f} are to be expected",
        )
    if (fine := evidence.finer) and fine.high is not None and fine.high >= tolerance:
        message = f"{scorer.score.finer_words} {fine.attack} scores {fine.score:.3f}, and the bound is {fine.high:.3f}"
        yield finding("fine-detail", message)
    if scorer.score.reversible:
        for one, own in zip(attackers, scorer.together([one.values for one in attackers]), strict=True):
            if own.high < -tolerance:
                message = f"{one.name} is so reliably wrong, at {own.value:.3f}, that its answers can be read backwards"
                yield finding("read-backwards", message)
    if evidence.missing:
        yield finding("partial-suite", f"the whole suite did not run: {some(evidence.missing, 3)} left no result")
    if not any(one.knows == "informed" for one in attackers):
        yield finding("no-informed-attacker", "no informed attacker ran")
    if not any(one.control is not None and one.control > min(tolerance, DEFAULT_TOLERANCE) for one in attackers):
        yield finding("control-silent", "these attackers show no leak in the control either")
