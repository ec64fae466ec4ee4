"""The steps that compare guesses with the truth, pooled over the folds. Only these see the victims' truth."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch

from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.checks import checked_values
from privplat.core.interface.classes import Metric
from privplat.core.interface.context import Context
from privplat.core.interface.data import BATCH, Array, Rows, Target
from privplat.errors import ContractError, NotApplicable
from privplat.scoring.exposure import Claims, exposure
from privplat.scoring.power import smallest_tolerance
from privplat.scoring.scores import Scorer
from privplat.scoring.statistics import estimate
from privplat.storage.artifacts import Artifact
from privplat.targets.kinds import TARGET_KINDS
from privplat.targets.pairs import Lineup, Pairs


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

    @property
    def paired(self) -> bool:
        """Whether the truth is `Pairs`, for a whole fold at a time."""
        return self.target.kind in ("identity", "membership")

    @property
    def smallest_tolerance(self) -> float:
        return smallest_tolerance(self.target.kind, self.subjects, self.labels, self.worth)

    def scorer(self, seed: int) -> Scorer:
        return Scorer(self.target.kind, self.subjects, self.worth, seed, self.smallest_tolerance)


@versioned("guess blind", 1)
def blind(context: Context, target: Target, learn: Array, labels: Array | None, originals: Artifact) -> Artifact:
    truth = memory.taken(originals.arrays["values"], learn) if labels is None else labels
    return Artifact({"values": TARGET_KINDS[target.kind].blind_guess(target, truth)})


@versioned("score", 1)
def score(
    context: Context, victims: Victims, originals: Artifact, guesses: Sequence[Artifact], blinds: Sequence[Artifact]
) -> Artifact:
    kind, parts, contests = TARGET_KINDS[victims.target.kind], [], defaultdict(list)
    for fold, members, truth, guess, blind in _batches(context, victims, originals, guesses, blinds):
        values, questions = kind.assess(guess, blind, truth, victims.subjects[members])
        parts.append(values)
        for question, contest in enumerate(questions):
            contests[question, fold].append(contest)
    values = np.concatenate(parts).astype(np.float32)
    (whole,) = victims.scorer(context.seed).together([values])
    by_question = [[Claims.joined(contests[n, fold]) for fold in range(len(guesses))] for n in range(len(questions))]
    return Artifact(
        {"values": values}, asdict(whole) | {"exposure": asdict(exposure(victims.target.kind, by_question))}
    )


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

    def answer(truth: Any, like: torch.Tensor) -> torch.Tensor:
        if isinstance(truth, Pairs):
            return torch.from_numpy(truth.same).to(like)
        return truth.clone() if truth.ndim > 1 else torch.eye(like.shape[1]).to(like)[truth]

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
        return Artifact({} if victims.paired else {"values": values}, {"table": table})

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
    for _, _, truth, guess in _batches(context, victims, originals, guesses):
        values = metric.measure(guess, truth)
        count = len(truth) if not victims.paired else len(values) if metric.output == "table" else truth.images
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
        if victims.lineups:
            lineup = victims.lineups[fold]
            similarities = [torch.from_numpy(lineup.paired(array)) for array in arrays]
            yield [fold, members, lineup.pairs(victims.subjects[members]), *similarities]
            continue
        if victims.paired and victims.labels is not None:
            pairs = Pairs(np.arange(len(members)), None, victims.labels[members] == 1, len(members), None)
            leads = [np.broadcast_to(array[:, 1] - array[:, 0], len(members)) for array in arrays]
            yield [fold, members, pairs, *map(torch.tensor, leads)]
            continue
        guesses = [Rows(np.broadcast_to(array, (len(members), *array.shape[1:])), context.device) for array in arrays]
        for start in range(0, len(members), size := memory.fitting(BATCH, least=16)):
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
