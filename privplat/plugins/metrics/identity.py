"""Metrics of identity and membership. Each is exact within a fold, and averaged over folds, whose scales differ."""

from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor

from privplat import Metric, NotApplicable, Pairs, Target, hookimpl

Array = NDArray[Any]


class Curve:
    """An ROC curve through every threshold. Tied scores lie on a straight line, as if they were ordered at random."""

    def __init__(self, similarities: Tensor, pairs: Pairs) -> None:
        scores = similarities.numpy(force=True)
        self.genuine, self.impostor = scores[pairs.same], scores[~pairs.same]
        self.thresholds = np.concatenate([[np.inf], np.unique(scores)[::-1]])
        self.tar, self.far = (
            1 - np.searchsorted(np.sort(part), self.thresholds) / len(part) for part in (self.genuine, self.impostor)
        )

    def tar_at(self, far: float) -> float:
        return float(np.interp(far, self.far, self.tar))

    def accepted(self, far: float) -> tuple[Array, Array]:
        """Which genuine and which impostor pairs pass the threshold that gives this false-accept rate."""
        threshold = self.thresholds[np.searchsorted(self.far, far, "right") - 1]
        return (self.genuine >= threshold).astype(float), (self.impostor >= threshold).astype(float)

    def slope(self, far: float) -> float:
        """How many true accepts a false accept buys here: it tells how much an uncertain threshold matters."""
        far = max(far, 1 / len(self.impostor))
        low, high = far / 2, min(1.5 * far, 1)
        return (self.tar_at(high) - self.tar_at(low)) / (high - low)


class Rate(Metric):
    targets: ClassVar[tuple[str, ...]] = ("identity", "membership")

    def combine(self, values: Array, weights: Array) -> Array:
        return super().combine(values, weights).clip(0, 1)


class Auc(Rate):
    """The chance that a pair of one person is scored above a pair of two, or a member above a non-member."""

    name = "auc"

    def measure(self, guess: Tensor, truth: Pairs) -> Array:
        return truth.auc(guess.numpy(force=True))


class Eer(Rate):
    """The equal error rate: where false accepts are as frequent as false rejects. Lower links better."""

    name = "eer"

    def measure(self, guess: Tensor, truth: Pairs) -> Array:
        curve = Curve(guess, truth)
        rate = float(np.interp(1, curve.far + curve.tar, curve.far))
        (genuine, impostor), slope = curve.accepted(rate), curve.slope(rate)
        return truth.per_image(rate, -genuine / (1 + slope), impostor * slope / (1 + slope))


class Tar(Rate):
    """The true-accept rate at a fixed false-accept rate."""

    name = "tar"
    targets = ("identity",)

    far: Annotated[float, Field(gt=0, lt=1)] = 0.001

    def measure(self, guess: Tensor, truth: Pairs) -> Array:
        if not truth.enough(int((~truth.same).sum()), self.far):
            raise NotApplicable("too few pairs")
        return _true_accepts(guess, truth, self.far)


class Tpr(Rate):
    """The share of members that are found at a low false-positive rate."""

    name = "tpr"
    targets = ("membership",)

    fpr: Annotated[float, Field(gt=0, lt=1)] = 0.01

    def measure(self, guess: Tensor, truth: Pairs) -> Array:
        if (~truth.same).sum() * self.fpr < 1:
            raise NotApplicable("too few non-members")
        return _true_accepts(guess, truth, self.fpr)


def _true_accepts(guess: Tensor, truth: Pairs, far: float) -> Array:
    curve = Curve(guess, truth)
    genuine, impostor = curve.accepted(far)
    return truth.per_image(curve.tar_at(far), genuine, -curve.slope(far) * impostor)


class Roc(Metric):
    """True-accept rate against false-accept rate, with every corner of the curve."""

    name = "roc"
    targets = ("identity", "membership")
    output = "table"

    def measure(self, guess: Tensor, truth: Pairs) -> Array:
        """For each genuine pair, the false-accept rate just before and just after it is accepted."""
        scores = guess.numpy(force=True)
        impostor = np.sort(scores[~truth.same])
        below = [np.searchsorted(impostor, scores[truth.same], side) for side in ("right", "left")]
        return 1 - np.stack(below, axis=1) / len(impostor)

    def table(self, values: Array, target: Target) -> dict[str, Any]:
        corners = np.unique(np.concatenate([[0, 1], values.ravel()]))
        start, end = np.searchsorted(corners, values).T
        tied = end > start
        jumps = np.bincount(start[~tied], minlength=len(corners))
        slopes = 1 / (corners[end[tied]] - corners[start[tied]])
        changes = np.bincount(start[tied], slopes, len(corners)) - np.bincount(end[tied], slopes, len(corners))
        after = np.cumsum(jumps + np.concatenate([[0], changes.cumsum()[:-1] * np.diff(corners)]))
        points = np.stack([corners.repeat(2), np.stack([after - jumps, after], 1).ravel() / len(values)], axis=1)
        far, tar = np.unique(points.round(7), axis=0).T
        return {"far": far.tolist(), "tar": tar.tolist()}


def ranks(similarities: Tensor, pairs: Pairs) -> Array:
    """[probes, 2]: how many of the gallery are scored above a probe's own person, and how many the same."""
    if pairs.gallery_size is None:
        raise NotApplicable("no gallery")
    scores = similarities.numpy(force=True)
    own, matrix = scores[pairs.same][:, None], scores.reshape(-1, pairs.gallery_size)
    return np.stack([(matrix > own).sum(axis=1), (matrix == own).sum(axis=1)], axis=1)


def found_within(rank: int, counts: Array) -> Array:
    """The chance of it, with ties broken at random."""
    return ((rank - counts[:, 0]) / counts[:, 1]).clip(0, 1)


class Rank1(Metric):
    """The share of probes whose best match in the gallery is their own person."""

    name = "rank-1"
    targets = ("identity",)

    def measure(self, guess: Tensor, truth: Pairs) -> Array:
        """For each image: whether it is a probe that was found, and whether it is a probe."""
        values = np.zeros((truth.images, 2))
        values[truth.probe[truth.same], 0] = found_within(1, ranks(guess, truth))
        values[truth.probe[truth.same], 1] = 1
        return values

    def combine(self, values: Array, weights: Array) -> Array:
        found, probes = (weights @ values).T
        return found / np.where(probes > 0, probes, np.nan)


class Cmc(Metric):
    """For each rank, the share of probes whose own person is among that many best matches."""

    name = "cmc"
    targets = ("identity",)
    output = "table"

    def measure(self, guess: Tensor, truth: Pairs) -> Array:
        return ranks(guess, truth)

    def table(self, values: Array, target: Target) -> dict[str, Any]:
        every = range(1, int(values.sum(axis=1).max()) + 1)
        return {"rank": list(every), "rate": [float(found_within(rank, values).mean()) for rank in every]}


@hookimpl
def privplat_metrics() -> list[type[Metric]]:
    return [Auc, Eer, Tar, Tpr, Rank1, Roc, Cmc]
