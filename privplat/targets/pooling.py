"""Joining the evidence of one person's images."""

from dataclasses import dataclass

import numpy as np

from privplat.scoring.statistics import Array


@dataclass(frozen=True)
class KeptLabels:
    """For every row of the dataset: its class in each kept label, counted from 0, and its person."""

    classes: Array
    subjects: Array

    def design(self) -> Array:
        """Features for a regression: each row's classes, and how its person's differ from those on average."""
        own = np.hstack([np.eye(column.max() + 1, dtype=np.float32)[column] for column in self.classes.T])
        return np.hstack([own, person_means(own, self.subjects) - own])


def person_means(values: Array, subjects: Array) -> Array:
    """Each row replaced by the mean of its person's rows."""
    _, person, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), values.shape[1]), values.dtype)
    np.add.at(sums, person, values)
    return (sums / counts[:, None].astype(values.dtype))[person]


def pooled(evidence: Array, subjects: Array, share: float) -> Array:
    """Each row's evidence, plus a share of that in its person's other rows."""
    return evidence + share * (person_means(evidence, subjects) * np.bincount(subjects)[subjects, None] - evidence)


def agreement(labels: Array, subjects: Array) -> float:
    """How often two images of one person share their label: 0 by chance, 1 always, and below 0 for left and right."""
    counts = np.zeros((subjects.max() + 1, labels.max() + 1))
    np.add.at(counts, (subjects, labels), 1)
    sizes = counts.sum(axis=1)
    pairs, chance = (sizes * (sizes - 1)).sum(), ((counts.sum(axis=0) / len(labels)) ** 2).sum()
    return float(((counts * (counts - 1)).sum() / pairs - chance) / (1 - chance)) if pairs and chance < 1 else 1.0
