"""Compares two methods across the folds of one cross-validation."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from privplat.scoring.statistics import Estimate


def paired_difference(ours: Sequence[float], baseline: Sequence[float], comparisons: int = 1) -> Estimate:
    """The mean difference, with a 95% interval that holds for this many comparisons at once (Bonferroni).

    Each fold is a separate training, so the interval covers the luck of training, which resampling victims would
    not. Folds share training data, so the variance has Nadeau and Bengio's correction.
    """
    differences = np.subtract(ours, baseline)
    folds = len(differences)
    error = np.sqrt((1 / folds + 1 / (folds - 1)) * differences.var(ddof=1))
    margin = special.stdtrit(folds - 1, 1 - 0.025 / comparisons) * error
    mean = differences.mean()
    return Estimate(float(mean), float(mean - margin), float(mean + margin))
