"""SIFT keypoints (Lowe, 2004), found after a normalisation that undoes most filters."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
import torch

from privplat.core.interface.data import Rows
from privplat.core.interface.sources import Array

LARGEST_SIDE, KEYPOINTS = 256, 320
BANDS, NEIGHBOURHOOD, RIM = (0.7, 1.2, 2.0, 3.4), 6.0, 4
"""In pixels: the blurs that bound each band of detail, the reach of the contrast normalisation, and a rim's margin."""
STEEP = 6
"""A rim's step in brightness, relative to the image's median step."""

Change = tuple[bool, bool]
"""Whether an image is mirrored, and whether it is a negative. SIFT withstands turns, shifts and scaling by itself."""
CHANGES: list[Change] = list(product((False, True), (False, True)))


@dataclass(frozen=True)
class Keypoints:
    """Those of one image, the strongest first. Points of the plane are complex numbers."""

    places: Array
    frames: Array
    """Each one's size and direction."""
    descriptors: Array
    """[K, 128] bytes: 4 x 4 cells of 8 directions."""

    def __len__(self) -> int:
        return len(self.places)

    def changed(self, mirrored: bool, negative: bool) -> "Keypoints":
        """Those of the changed image. Its descriptors are the same numbers in another order."""
        places, frames, cells = self.places, self.frames, self.descriptors.reshape(-1, 4, 4, 8)
        if mirrored:
            places, frames, cells = places.conj(), frames.conj(), cells[:, ::-1, :, -np.arange(8)]
        if negative:
            frames, cells = -frames, cells[:, ::-1, ::-1]
        return Keypoints(places, frames, cells.reshape(-1, 128))


@contextmanager
def _torch_threads() -> Iterator[None]:
    before = cv2.getNumThreads()
    cv2.setNumThreads(torch.get_num_threads())
    try:
        yield
    finally:
        cv2.setNumThreads(before)


def detect(images: Rows) -> list[Keypoints]:
    with _torch_threads():
        sift = cv2.SIFT.create(KEYPOINTS, contrastThreshold=0.02)
        return [_detect(sift, grey) for batch in images.batches(32) for grey in batch.mean(1).cpu().numpy()]


def _detect(sift: cv2.SIFT, grey: Array) -> Keypoints:
    if (factor := LARGEST_SIDE / max(grey.shape)) < 1:
        grey = cv2.resize(
            grey, [max(1, round(factor * side)) for side in grey.shape[::-1]], interpolation=cv2.INTER_AREA
        )
    found, descriptors = sift.detectAndCompute(_normalised(grey, _field(grey)), None)
    x, y, size, angle, response = np.reshape([(*one.pt, one.size, one.angle, one.response) for one in found], (-1, 5)).T
    best = np.lexsort([angle, y, x, -response])[:KEYPOINTS]  # Threads return them in any order.
    places, frames = np.array([x + 1j * y, size * np.exp(1j * np.radians(angle))], np.complex64)[:, best]
    return Keypoints(places, frames, (descriptors[best] if found else np.zeros((0, 128))).astype(np.uint8))


def _field(grey: Array) -> Array:
    """0 near the rim of the field of view, which all images would share, and else 1. A rim is a long, steep edge."""
    steps = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    steep = steps > STEEP * np.median(steps[steps > 0]) if steps.any() else steps
    _, edges, boxes, _ = cv2.connectedComponentsWithStats(steep.astype(np.uint8))
    long = boxes[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]].max(1) > max(grey.shape) / 2
    rim = (edges > 0) & long[edges]
    field = cv2.distanceTransform((~rim).astype(np.uint8), cv2.DIST_L2, 3) > RIM
    # In a drawing or a page of text, steep edges are all that there is.
    return (field | (np.count_nonzero(steps[field]) < np.count_nonzero(steps) / 2)).astype(np.float32)


def _normalised(grey: Array, field: Array) -> Array:
    """One contrast in every band and place, so that a photo and a filtered copy of it look alike."""

    def mean(values: Array, sigma: float) -> Array:
        total, weight = (cv2.GaussianBlur(one, (0, 0), sigma) for one in (values * field, field))
        return total / (weight + 1e-6)

    def contrast(values: Array) -> float:
        return float(abs(values).mean()) + 1e-6

    levels = [field * mean(grey - grey.mean(), sigma) for sigma in BANDS]
    detail = np.sum([band / contrast(band) for band in -np.diff(levels, axis=0)], axis=0)
    detail /= mean(abs(detail), NEIGHBOURHOOD) + contrast(detail)
    return (127.5 + 127.5 * np.tanh(detail / 2)).round().astype(np.uint8)
