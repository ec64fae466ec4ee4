"""What a number of subjects can show, known before anything is trained."""

import math

import numpy as np
from scipy import special

from privplat.scoring.scores import UNSEEN_PEOPLE
from privplat.scoring.statistics import TAIL, Array, effective_count

_Z = -float(special.ndtri(TAIL))


def smallest_tolerance(kind: str, subjects: Array, labels: Array | None, worth: float) -> float:
    """The upper bound of an attacker who guesses blindly, once for each subject. Below it nothing can be ruled out."""
    if labels is None:
        variance = 1 / (3 * worth) if kind == "identity" else 0.0
    else:
        classes = np.unique(labels)
        sparseness = sum(1 / effective_count(subjects[labels == one]) for one in classes)
        count = len(classes)  # The rank of the true class varies more than accuracy does, and must be low too.
        variance = sparseness / 3 * (1 if kind == "membership" else (count + 1) / (count**2 * (count - 1)))
    # However steady the scores, a share 3 / n of all people could be wholly exposed with none of them in the sample.
    return min(1.0, max(_Z * math.sqrt(variance), UNSEEN_PEOPLE / worth))


def subjects_to_settle(subjects: int, margin: float, gap: float) -> int | None:
    """About how many subjects would shrink an interval's `margin` to `gap`, to two digits. None if no number would."""
    if gap <= 0:
        return None
    needed = max(subjects + 1, subjects * (margin / gap) ** 2)
    unit = 10 ** max(0, int(math.log10(needed)) - 1)
    return math.ceil(needed / unit) * unit
