"""A target's score, which is its strongest attacker's, and what may be concluded from it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from privplat.core.data import Array
from privplat.core.statistics import estimate_together
from privplat.core.targets import TARGET_KINDS

DEFAULT_TOLERANCE = 0.05


@dataclass(frozen=True)
class Strongest:
    """Scores run from 0 (the floor) to 1 (perfect). All are None where no attack finished."""

    attack: str | None = None
    score: float | None = None
    low: float | None = None
    high: float | None = None


def counts(knows: str, role: str) -> bool:
    """Whether an attack enters a score. A defense can satisfy its own model and still be useless to any other."""
    return not (role == "keep" and knows == "own-model")


def strongest(
    kind: str, attackers: Mapping[str, Array], subjects: Array, seed: int, worth: float | None = None
) -> Strongest:
    """From each attacker's per-image values."""
    if not attackers:
        return Strongest()
    names = sorted(attackers)
    estimates = estimate_together(
        [partial(TARGET_KINDS[kind].score, attackers[n]) for n in names], subjects, seed, worth
    )
    bounds = np.array([[estimate.value, estimate.low, estimate.high] for estimate in estimates])
    return Strongest(names[bounds[:, 0].argmax()], *bounds.max(axis=0).clip(0, 1).tolist())


def verdict(best: Strongest, tolerance: float) -> tuple[str, str]:
    """The verdict on a hidden target, and the reason for it.

    A leak needs one attacker. Its absence needs the whole suite, a control and a check on minorities, which this
    version does not run, so it never answers `none-found`.
    """
    if best.low is None or best.high is None:
        return "inconclusive", "no attack on it finished"
    if best.low > tolerance:
        return "leak", f"the score is at least {best.low:.3f}, above the tolerance of {tolerance:g}"
    if best.high >= tolerance:
        return "inconclusive", f"the score may be as high as {best.high:.3f}, and the tolerance is {tolerance:g}"
    return "inconclusive", f"these attackers reach at most {best.high:.3f}, but are too few to rule out a leak"
