"""The truth of an identity target: which comparisons between victims' images show one person."""

import math
from dataclasses import dataclass

import numpy as np

from privplat.scoring.statistics import Array

FEWEST_MATCHED = 5
MOST_PROBES = 20
MOST_GALLERY = 500
"""More people are dealt into several lineups, so that the pairs grow with the victims and not with their square."""


@dataclass(frozen=True)
class Pairs:
    """One fold's comparisons. Pair m sets image `probe[m]` against image `gallery[m]`, both numbered below `images`.

    For `membership`, each image is set against the training data: `gallery` is None, and `same` marks the members.
    """

    probe: Array
    gallery: Array | None
    same: Array
    images: int
    gallery_size: int | None
    """None for a dataset's fixed pairs. Otherwise each probe meets a whole gallery, in consecutive pairs."""

    @staticmethod
    def enough(impostors: int, far: float) -> bool:
        """Whether so many impostor pairs can place a threshold at this false-accept rate: ten must lie above it."""
        return impostors * far >= 10

    def per_image(self, value: float, genuine: Array, impostor: Array) -> Array:
        """Values [images] whose mean is `value`, and whose resampled mean varies as `value` would.

        `genuine` and `impostor` are each such pair's influence on the statistic. Pairs that share a person are not
        independent, so an impostor pair's share goes to both of its images: resampling either person changes it.
        """
        shares = np.bincount(self.probe[self.same], (genuine - genuine.mean()) / len(genuine), self.images)
        for side in [self.probe] if self.gallery is None else [self.probe, self.gallery]:
            shares += np.bincount(side[~self.same], (impostor - impostor.mean()) / len(impostor), self.images)
        return value + self.images * shares

    def auc(self, similarities: Array) -> Array:
        """The exact area under the ROC curve, as `per_image` values."""
        genuine, impostor = similarities[self.same], similarities[~self.same]
        beats = share_below(genuine, impostor)
        return self.per_image(float(beats.mean()), beats, -share_below(impostor, genuine))


def share_below(values: Array, others: Array) -> Array:
    """For each value, the share of `others` that is below it. Ties count half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(others))


@dataclass(frozen=True)
class Lineup:
    """Dataset rows, in the random order in which an attacker gets them."""

    probes: Array
    gallery: Array
    fixed: Array | None = None
    """[M, 2] rows of a probe and a gallery image: the only pairs that count."""
    own: Array | None = None
    """For each probe, the place of its person in the gallery."""

    @property
    def rows(self) -> Array:
        return np.union1d(self.probes, self.gallery)

    @property
    def width(self) -> int:
        """How many of the gallery each probe meets."""
        count = len(self.gallery)
        return count if self.own is None else math.ceil(count / math.ceil(count / MOST_GALLERY))

    def blocks(self) -> list[tuple[Array, Array]]:
        """Probes and their gallery. The last gallery borrows distractors from the one before, so all are as wide."""
        block = np.zeros(len(self.probes), int) if self.own is None else self.own // self.width
        return [
            (self.probes[block == n], self.gallery[: (n + 1) * self.width][-self.width :]) for n in np.unique(block)
        ]

    def columns(self) -> Array:
        """[probes, width]: the gallery's row in each cell of a guess, whose probes and galleries are sorted."""
        columns, ordered = np.empty((len(self.probes), self.width), np.int32), np.sort(self.probes)
        for probes, gallery in self.blocks():
            columns[np.searchsorted(ordered, probes)] = np.sort(gallery)
        return columns

    def paired(self, matrix: Array) -> Array:
        """The value of each pair, from a matrix that broadcasts to the shape of a guess."""
        matrix = np.broadcast_to(matrix, (len(self.probes), self.width))
        if self.fixed is None:
            return matrix.flatten()
        probes, gallery = self.fixed.T
        return matrix[np.searchsorted(np.sort(self.probes), probes), np.searchsorted(np.sort(self.gallery), gallery)]

    def pairs(self, subjects: Array) -> Pairs:
        """`subjects` has one entry for each of `rows`."""
        rows = self.rows
        place = np.zeros(rows[-1] + 1, np.int32)
        place[rows] = np.arange(len(rows))
        probe, gallery = self.paired(place[np.sort(self.probes), None]), self.paired(place[self.columns()])
        size = self.width if self.fixed is None else None
        return Pairs(probe, gallery, subjects[probe] == subjects[gallery], len(rows), size)


def gallery_lineup(victims: Array, subjects: Array) -> Lineup:
    """Each victim's first image joins the gallery, and the next are probes. People with one image are distractors.

    Probes are capped, so that one much-photographed person does not decide the result.
    """
    order = np.argsort(subjects[victims], kind="stable")
    place = np.empty(len(victims), int)
    place[order] = np.arange(len(victims)) - np.searchsorted(subjects[victims][order], subjects[victims][order])
    # The first of many images comes early, which would tell the much-photographed from the distractors.
    gallery = np.random.default_rng(victims[:8]).permutation(victims[place == 0])
    probes, by_subject = victims[(place > 0) & (place <= MOST_PROBES)], np.argsort(subjects[gallery])
    return Lineup(probes, gallery, own=by_subject[np.searchsorted(subjects[gallery][by_subject], subjects[probes])])


def fixed_lineup(victims: Array, pairs: Array) -> Lineup:
    """The dataset's own pairs that lie wholly among the victims."""
    pairs = pairs[np.isin(pairs, victims).all(axis=1) & (pairs[:, 0] != pairs[:, 1])]
    return Lineup(victims[np.isin(victims, pairs[:, 0])], victims[np.isin(victims, pairs[:, 1])], pairs)
