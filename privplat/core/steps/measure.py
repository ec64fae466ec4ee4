"""The steps that compare guesses with the truth, pooled over the folds. Only these see the victims' truth."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.checks import checked_values
from privplat.core.interface.classes import Metric
from privplat.core.interface.context import Context
from privplat.core.interface.data import BATCH, Rows
from privplat.core.interface.sources import Array
from privplat.core.steps.defense import gather
from privplat.errors import ContractError, NotApplicable
from privplat.scoring.exposure import Claims, exposure
from privplat.scoring.statistics import estimate, intervals, resampled_sums
from privplat.storage.artifacts import Artifact
from privplat.targets import kind_of
from privplat.targets.base import Target, TargetSplit, Victims
from privplat.targets.pooling import KeptLabels

MOST_DISTINCT = 100


@versioned("guess blind", 1)
def blind(context: Context, target: Target, learn: Array, labels: Array | None, originals: Artifact) -> Artifact:
    truth = memory.taken(originals.arrays["values"], learn) if labels is None else labels
    return Artifact({"values": kind_of(target).blind_guess(target, truth)})


@versioned("guess from kept labels", 2)
def from_kept(
    context: Context,
    target: Target,
    split: TargetSplit,
    kept: Array,
    truth: Array,
    subjects: Array,
    originals: Artifact,
) -> Artifact:
    """The price of being useful. A missing label is a class of its own."""
    kind, rows = kind_of(target), np.sort(split.score if split.lineup is None else split.lineup.probes)
    batches = kind.from_kept_labels(
        target, split, KeptLabels(kept + 1, subjects), originals.arrays["values"] if kind.guesses_images else truth
    )
    return Artifact({"rows": rows, "values": gather(batches, len(rows))})


@versioned("score", 3)
def score(
    context: Context, victims: Victims, originals: Artifact, guesses: Sequence[Artifact], blinds: Sequence[Artifact]
) -> Artifact:
    kind, parts, claims = kind_of(victims.target), [], defaultdict(list)
    for fold, members, truth, guess, blind in _batches(context, victims, originals, guesses, blinds):
        values, questions = kind.assess(guess, blind, truth, victims.subjects[members])
        parts.append(values)
        for question, one in enumerate(questions):
            claims[question, fold].append(one)
    values = np.concatenate(parts).astype(np.float32)
    (whole,) = kind.scorer(victims, context.seed).together([values])
    by_question = [[Claims.joined(claims[n, fold]) for fold in range(len(guesses))] for n in range(len(questions))]
    return Artifact({"values": values}, asdict(whole) | {"exposure": asdict(exposure(kind.questions(by_question)))})


@versioned("floor", 1)
def floor(
    context: Context, metric: Metric, victims: Victims, originals: Artifact, blinds: Sequence[Artifact]
) -> Artifact:
    metric = metric.fresh(context)
    try:
        values = _measure(context, metric, victims, originals, blinds)
    except NotApplicable:
        return Artifact({})
    folds = [float(metric.floor(values[victims.folds == fold])) for fold in range(len(blinds))]
    whole = float(metric.floor(values))
    if not np.isfinite(whole):
        raise ContractError("the metric's floor is NaN or infinity")
    meta = {"floor": whole, "fold_floors": _finite_or_none(folds)}
    return Artifact({}, meta | {"lower_is_better": _perfect(context, metric, victims, originals, blinds) < whole})


def _perfect(
    context: Context, metric: Metric, victims: Victims, originals: Artifact, blinds: Sequence[Artifact]
) -> float:
    """The metric of a guess that is right, which tells its direction with no word from its author."""
    answer = kind_of(victims.target).perfect_guess
    try:
        batches = _batches(context, victims, originals, blinds)
        parts = [torch.as_tensor(metric.measure(answer(truth, blind), truth)).cpu() for *_, truth, blind in batches]
        values = torch.cat(parts).float().numpy()
        return float(metric.combine(values, np.ones((1, len(values))))[0])
    except Exception:  # Such as a division by an error of zero.
        return np.inf


@versioned("measure", 1)
def measure(
    context: Context, metric: Metric, victims: Victims, originals: Artifact, guesses: Sequence[Artifact]
) -> Artifact:
    metric = metric.fresh(context)
    try:
        values = _measure(context, metric, victims, originals, guesses)
    except NotApplicable as reason:
        return Artifact({}, {"note": str(reason)})
    if metric.output == "table":
        table = json.loads(json.dumps(metric.table(values.copy(), victims.target), allow_nan=False))
        return Artifact({} if kind_of(victims.target).paired else {"values": values}, {"table": table})

    # Images with equal values count as one with their weights added, which spares a label's metrics most of their work.
    distinct, kinds = np.unique(values, axis=0, return_inverse=True)
    few = len(distinct) <= min(MOST_DISTINCT, len(values) // 100)

    def combine(weights: Array, values: Array = values) -> Array:
        result = np.asarray(metric.combine(values.copy(), weights), dtype=np.float64)
        if result.shape != (len(weights),):
            raise ContractError(f"combine() gave shape {list(result.shape)}, not one number for each row of weights")
        return result

    by_fold = combine((victims.folds == np.arange(len(guesses))[:, None]).astype(np.float64))
    if few:
        counts = resampled_sums(np.eye(len(distinct))[kinds.ravel()], victims.subjects, context.seed)
        (whole,) = intervals(combine(counts, distinct)[:, None], victims.effective_subjects)
    else:
        whole = estimate(combine, victims.subjects, context.seed, victims.effective_subjects)
    return Artifact({"values": values}, asdict(whole) | {"fold_values": _finite_or_none(by_fold.tolist())})


def _measure(
    context: Context, metric: Metric, victims: Victims, originals: Artifact, guesses: Sequence[Artifact]
) -> Array:
    parts = []
    for _, _, truth, guess in _batches(context, victims, originals, guesses):
        values = metric.measure(guess, truth)
        if kind_of(victims.target).paired:
            count = len(values) if metric.output == "table" else truth.images
        else:
            count = len(truth)
        parts.append(checked_values(values, count))
    return np.concatenate(parts)


def _batches(
    context: Context, victims: Victims, originals: Artifact, *guessers: Sequence[Artifact]
) -> Iterator[list[Any]]:
    """Batches: the fold, the victims' places, their truth, and each guesser's guesses. A blind one has one row."""
    images = Rows(originals.arrays["values"], context.device)
    for fold in context.track(range(len(guessers[0]))):
        members = np.flatnonzero(victims.folds == fold)
        arrays = [guesser[fold].arrays["values"] for guesser in guessers]
        if (kind := kind_of(victims.target)).paired:
            pairs, numbers = kind.pairs(victims, fold, arrays)
            yield [fold, members, pairs, *map(torch.from_numpy, numbers)]
            continue
        guesses = [Rows(np.broadcast_to(array, (len(members), *array.shape[1:])), context.device) for array in arrays]
        size = len(members) if kind.whole_folds else memory.fitting(BATCH, least=16)
        for start in range(0, len(members), size):
            batch = members[start : start + size]
            if start // size % 8 == 7:
                memory.tidy()
            if victims.labels is None:
                truth = images[victims.rows[batch]]
            else:
                truth = torch.as_tensor(victims.labels[batch], device=context.device)
            yield [fold, batch, truth, *(guess[start : start + size] for guess in guesses)]


def _finite_or_none(values: Sequence[float]) -> list[Any]:
    return [value if np.isfinite(value) else None for value in values]
