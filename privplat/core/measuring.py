"""The steps that compare guesses with the truth, pooled over the folds. Only these see the victims' truth."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from privplat.core.checks import checked_values
from privplat.core.context import Context
from privplat.core.data import BATCH, Array, Rows, Target
from privplat.core.interfaces import Metric
from privplat.core.pairs import Lineup
from privplat.core.statistics import estimate
from privplat.core.targets import TARGET_KINDS
from privplat.errors import ContractError, NotApplicable
from privplat.storage.artifacts import Artifact


@dataclass(frozen=True)
class Victims:
    """The victims of every fold, in order of fold and then of row."""

    target: Target
    rows: Array
    folds: Array
    subjects: Array
    labels: Array | None
    worth: float
    """The effective number of subjects. For identity, only those with a genuine pair count."""
    lineups: Sequence[Lineup] = ()


def blind(context: Context, target: Target, learn: Array, labels: Array | None, originals: Artifact) -> Artifact:
    truth = originals.arrays["values"][learn] if labels is None else labels
    return Artifact({"values": TARGET_KINDS[target.kind].blind_guess(target, truth)})


def score(
    context: Context, victims: Victims, originals: Artifact, guesses: Sequence[Artifact], blinds: Sequence[Artifact]
) -> Artifact:
    kind = TARGET_KINDS[victims.target.kind]
    batches = _batches(context, victims, originals, guesses, blinds)
    values = torch.cat([kind.values(guess, blind, truth) for truth, guess, blind in batches]).float().cpu().numpy()
    whole = estimate(lambda weights: kind.score(values, weights), victims.subjects, context.seed, victims.worth)
    return Artifact({"values": values}, asdict(whole))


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
    return Artifact({}, {"floor": whole, "fold_floors": _finite_or_none(folds)})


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
        return Artifact({} if victims.lineups else {"values": values}, {"table": table})

    def combine(weights: Array) -> Array:
        result = np.asarray(metric.combine(values.copy(), weights), dtype=np.float64)
        if result.shape != (len(weights),):
            raise ContractError(f"combine() gave shape {list(result.shape)}, not one number for each row of weights")
        return result

    by_fold = combine((victims.folds == np.arange(len(guesses))[:, None]).astype(np.float64))
    whole = estimate(combine, victims.subjects, context.seed, victims.worth)
    return Artifact({"values": values}, asdict(whole) | {"fold_values": _finite_or_none(by_fold.tolist())})


def _measure(
    context: Context, metric: Metric, victims: Victims, originals: Artifact, guesses: Sequence[Artifact]
) -> Array:
    parts = []
    for truth, guess in _batches(context, victims, originals, guesses):
        values = metric.measure(guess, truth)
        count = len(truth) if not victims.lineups else len(values) if metric.output == "table" else truth.images
        parts.append(checked_values(values, count))
    return np.concatenate(parts)


def _batches(
    context: Context, victims: Victims, originals: Artifact, *guessers: Sequence[Artifact]
) -> Iterator[list[Any]]:
    """Batches of the truth, followed by each guesser's guesses. A blind guess is one row that stands for all."""
    images = Rows(originals.arrays["values"], context.device)
    for fold in context.track(range(len(guessers[0]))):
        members = np.flatnonzero(victims.folds == fold)
        arrays = [guesser[fold].arrays["values"] for guesser in guessers]
        if victims.lineups:
            lineup = victims.lineups[fold]
            cells, shape = lineup.cells(), (len(lineup.probes), len(lineup.gallery))
            similarities = [torch.from_numpy(np.broadcast_to(array, shape)[cells]) for array in arrays]
            yield [lineup.pairs(victims.subjects[members]), *similarities]
            continue
        guesses = [Rows(np.broadcast_to(array, (len(members), *array.shape[1:])), context.device) for array in arrays]
        for start in range(0, len(members), BATCH):
            batch = members[start : start + BATCH]
            if victims.labels is None:
                truth = images[victims.rows[batch]]
            else:
                truth = torch.as_tensor(victims.labels[batch], device=context.device)
            yield [truth, *(guess[start : start + BATCH] for guess in guesses)]


def _finite_or_none(values: Sequence[float]) -> list[Any]:
    return [value if np.isfinite(value) else None for value in values]
