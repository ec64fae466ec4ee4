"""How many keypoints two images share in one geometric arrangement. Like OpenCV, it runs on the host."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.interface.sources import Array
from privplat.toolkit.keypoints import Change, Keypoints

AXES = 32
"""Descriptors are compared along so many principal axes."""
STRONGEST, VOTERS, SHORT_LIST = 128, 24, 8
"""Every image meets the probe's strongest keypoints, whose best matches vote. A short list then meets all of them."""
TOLERANCE = 3.0  # In pixels.


class Matches(NamedTuple):
    """[images, M] each, the best first: a keypoint's place in the probe and in the image, and its turn and scaling."""

    here: Array
    there: Array
    turns: Array
    weights: Array


class KeypointGallery:
    def __init__(self, images: Sequence[Keypoints]) -> None:
        sample = torch.cat([_rooted(one.descriptors) for one in images[:: 1 + len(images) // 64]])
        self._mean = sample.sum(0) / max(1, len(sample))
        self._axes = torch.linalg.eigh((sample - self._mean).T @ (sample - self._mean))[1][:, -AXES:]
        shape = len(images), max(1, *map(len, images))
        self._places, self._frames = np.zeros(shape, np.complex64), np.ones(shape, np.complex64)
        self._vectors = torch.zeros(*shape, AXES)  # The padding matches with a weight of 0.
        for row, one in enumerate(images):
            self._places[row, : len(one)], self._frames[row, : len(one)] = one.places, one.frames
            self._vectors[row, : len(one)] = self._embedded(one.descriptors)

    def scores(self, probe: Keypoints, changes: Sequence[Change]) -> Array:
        """[changes, images]: about how many keypoints agree with the changed probe's."""
        scores = np.zeros((len(changes), len(self._places)), np.float32)
        if len(probe) < 2:
            return scores
        versions = [probe.changed(*change) for change in changes]
        for version, row in zip(versions, scores, strict=True):
            row[:] = _votes(self._matches(version, STRONGEST, np.arange(len(row)))).max(1)
        short = np.argsort(-scores, axis=None, kind="stable")[:SHORT_LIST]
        chosen, images = np.unravel_index(short, scores.shape)
        for change in np.unique(chosen):
            matches = self._matches(versions[change], len(probe), rows := images[chosen == change])
            for row, leader, *one in zip(rows, _votes(matches).argmax(1), *matches, strict=True):
                scores[change, row] += _inliers(Matches(*one), leader)
        return scores

    def _embedded(self, descriptors: Array) -> Tensor:
        return F.normalize((_rooted(descriptors) - self._mean) @ self._axes)

    def _matches(self, probe: Keypoints, count: int, rows: Array) -> Matches:
        """The nearest descriptor in each of these images to each of the probe's first `count`."""
        vectors, found = self._embedded(probe.descriptors[:count]), []
        for part in torch.from_numpy(rows).split(4):  # So few stay in the processor's cache.
            table = (vectors @ self._vectors[part].flatten(0, 1).T).numpy().reshape(len(vectors), len(part), -1)
            best = table.argmax(2)
            found.append((best, np.take_along_axis(table, best[..., None], 2)[..., 0]))
        nearest, cosines = (np.hstack(parts).T for parts in zip(*found, strict=True))
        # A keypoint that has a good match in every image tells little.
        order = np.argsort(cosines.mean(0) * (len(rows) > 4) - cosines, axis=1)
        nearest, cosines = (np.take_along_axis(one, order, 1) for one in (nearest, cosines))
        there, frames = (one[rows[:, None], nearest] for one in (self._places, self._frames))
        return Matches(probe.places[order], there, frames / probe.frames[order], cosines.clip(0) ** 2)


def _rooted(descriptors: Array) -> Tensor:
    """RootSIFT (Arandjelović and Zisserman, 2012)."""
    return F.normalize(torch.from_numpy(np.sqrt(descriptors, dtype=np.float32)))


def _agreement(step: Array, moved: Array, turn: Array, other: Array) -> Array:
    """In 0..1: how well a match's turn and scaling foretell the step to another match, and that match's own turn."""
    foretold = turn * step
    misfit = (abs(moved - foretold) / (TOLERANCE + abs(foretold) / 4)) ** 2 + (abs(other - turn) / abs(turn) / 0.4) ** 2
    # SIFT gives one place several directions, and many keypoints can have the same nearest one.
    return np.exp(-misfit.clip(max=50)) * (abs(step) > TOLERANCE) * (abs(moved) > TOLERANCE)


def _votes(matches: Matches) -> Array:
    """[images, VOTERS]: the support that each of the best matches has from the others."""
    here, there, turns, weights = (one[:, None, :VOTERS] for one in matches)
    agreement = _agreement(here - here.swapaxes(1, 2), there - there.swapaxes(1, 2), turns.swapaxes(1, 2), turns)
    return (agreement * weights).sum(2)


def _inliers(matches: Matches, leader: int) -> float:
    """The weight of one image's matches that RANSAC explains by one turn, scaling and shift. Any two can be."""
    here, there, turns, weights = matches
    near = _agreement(here - here[leader], there - there[leader], turns[leader], turns) > 0.02
    near[leader] = True
    chosen = np.flatnonzero(near)
    for side in (here, there):
        chosen = chosen[np.sort(np.unique(side[chosen], return_index=True)[1])]
    if len(chosen) < 3:
        return 0
    first, second = (side[chosen].view(np.float32).reshape(-1, 2) for side in (here, there))
    # OpenCV seeds its RANSAC with a constant.
    found, inliers = cv2.estimateAffinePartial2D(first, second, ransacReprojThreshold=TOLERANCE, maxIters=200)
    return 0 if found is None else float(np.sort(weights[chosen][inliers.ravel() > 0])[:-2].sum())
