"""The step that guesses a hidden target from the true kept labels alone: the price of being useful."""

from typing import Any

import numpy as np

from privplat.core.data.splits import TargetSplit
from privplat.core.engine.versions import versioned
from privplat.core.interface.context import Context
from privplat.core.interface.data import BATCH, Array, Rows, Target
from privplat.core.steps.defense import gather
from privplat.storage.artifacts import Artifact

_PRIOR = 0.5  # Examples added to every count, so that an unseen combination is no certainty.


@versioned("guess from kept labels", 1)
def guess(
    context: Context, target: Target, sides: TargetSplit, kept: Array, truth: Array, originals: Artifact
) -> Artifact:
    """`kept` is [all rows, labels] of class indices. `truth` has every row's class, or for identity its subject."""
    kept = kept + 1  # A missing label is a class of its own.
    values: Any
    if sides.lineup is not None:
        rows, gallery = np.sort(sides.lineup.probes), sides.lineup.columns()
        values = sum(_same_person(column, truth, sides.learn)[column[rows, None], column[gallery]] for column in kept.T)
    elif target.kind == "pixels":
        rows = np.sort(sides.score)
        values = _images(kept, sides.learn, rows, originals.arrays["values"])
    else:
        rows = np.sort(sides.score)
        values = sum(_likelihoods(column, truth, sides.learn, len(target.classes))[column[rows]] for column in kept.T)
    return Artifact({"rows": rows, "values": values if target.kind == "pixels" else np.asarray(values, np.float32)})


def _counts(first: Array, second: Array, shape: tuple[int, int]) -> Array:
    counts = np.zeros(shape)
    np.add.at(counts, (first, second), 1)
    return counts


def _likelihoods(column: Array, truth: Array, learn: Array, classes: int) -> Array:
    """[kept class, hidden class]: the log chance of the first, given the second."""
    counts = _counts(column[learn], truth[learn], (column.max() + 1, classes)) + _PRIOR
    return np.log(counts / counts.sum(axis=0))


def _same_person(column: Array, subjects: Array, learn: Array) -> Array:
    """[class, class]: the log odds that two images with these classes show one person."""
    people = _counts(subjects[learn], column[learn], (subjects.max() + 1, column.max() + 1))
    totals = people.sum(axis=0)
    same, different = people.T @ people - np.diag(totals), np.outer(totals, totals) - people.T @ people
    expected = different * same.sum() / max(1, different.sum())
    return np.log((same + _PRIOR) / (expected + _PRIOR))


def _images(kept: Array, learn: Array, rows: Array, originals: Array) -> Array:
    """Ridge regression from the classes to the pixels."""
    design = np.hstack([np.eye(column.max() + 1, dtype=np.float32)[column] for column in kept.T])
    design -= design[learn].mean(axis=0)
    design = np.column_stack([np.ones(len(design)), design]).astype(np.float32)
    images, penalty = Rows(originals), np.diag([0] + [1] * (design.shape[1] - 1))
    cross = sum(design[part].T @ images[part].flatten(1).double().numpy() for part in _batches(learn))
    weights = np.linalg.solve(design[learn].T @ design[learn] + penalty, cross).astype(np.float32)
    levels = (((design[part] @ weights).clip(0, 1) * np.iinfo(originals.dtype).max).round() for part in _batches(rows))
    return gather((part.astype(originals.dtype).reshape(-1, *originals.shape[1:]) for part in levels), len(rows))


def _batches(rows: Array) -> list[Array]:
    return np.split(rows, range(BATCH, len(rows), BATCH))
