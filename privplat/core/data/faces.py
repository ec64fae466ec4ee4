"""Finds the main face of an image with MTCNN, whose weights ship inside facenet-pytorch, and so notices faces."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from privplat.core.data import images, resolution
from privplat.core.interface.sources import Array, Listing

SEARCHES = (0.3, 0.1, 0.035)
"""The smallest face that each search finds, as a share of the image's longer side. Each costs more than the last."""
SIDE, SMALLEST_FACE = 224, 20
"""An image is searched at this side, or at a larger one that gives the smallest face this many pixels."""
FEWEST_PIXELS = 14
"""Of the image's own. Enlarged specks look like faces."""
SURE, CERTAIN = 0.95, 0.99
SAMPLE, ENOUGH = 24, 5
"""Small retinas show MTCNN a face now and then, so one is not enough."""


@dataclass(frozen=True)
class Face:
    points: Array
    """[5, 2]: x and y of the eyes, the nose and the mouth's corners, from the left, as shares of the longer side."""
    probability: float
    search: int
    """Which of the searches found it."""


@functools.cache
def detector(smallest: int, thresholds: tuple[float, ...] = (0.6, 0.7, 0.7)) -> Any:
    import torch  # Here, so that datasets that need no detector load without these.
    from facenet_pytorch import MTCNN

    with torch.random.fork_rng([]):  # It draws weights before it loads its own.
        return MTCNN(min_face_size=smallest, thresholds=list(thresholds))


def main_face(pixels: Array, searches: Sequence[float] = SEARCHES) -> Face | None:
    """Of uint8 [H, W, 3]: a large one near the centre. If none is sure, as after a blur, the likeliest."""
    image, doubtful = Image.fromarray(pixels), []
    if (finest := FEWEST_PIXELS / max(image.size)) > 0.5:
        return None
    for search, share in enumerate(dict.fromkeys(max(share, finest) for share in searches)):
        side = max(SIDE, round(SMALLEST_FACE / share))
        width, height = (max(1, round(one * side / max(image.size))) for one in image.size)
        # MTCNN misses a face that fills the picture, unless it has a border.
        border = SIDE // 8
        padded = np.pad(np.asarray(image.resize((width, height))), ((border, border), (border, border), (0, 0)))
        if min(padded.shape[:2]) < (smallest := round(share * side)):
            continue
        boxes, chances, points = detector(smallest, (0.5, 0.5, 0.5)).detect(padded, landmarks=True)
        if boxes is None:
            continue
        corners, chances = boxes.astype(float).reshape(-1, 2, 2) - border, chances.astype(float)
        faces = [Face((one.astype(float) - border) / side, p, search) for one, p in zip(points, chances, strict=True)]
        if chances.max() >= SURE:
            return faces[np.where(chances >= SURE, prominence(corners, width, height), -np.inf).argmax()]
        doubtful += faces
    return max(doubtful, key=lambda face: face.probability, default=None)


def prominence(corners: Array, width: int, height: int) -> Array:
    """Of boxes [N, 2, 2]: their longer side, less their distance from the centre."""
    return np.ptp(corners, axis=1).max(axis=1) - np.linalg.norm(corners.mean(axis=1) - (width / 2, height / 2), axis=1)


def shows_faces(listing: Listing) -> bool:
    """Whether the dataset says so, or a few images of a sample surely do."""
    if listing.faces or listing.demo or listing.images is None:
        return listing.faces
    found = 0
    for tried, source in enumerate(resolution.sample(listing.files, listing.images, SAMPLE)):
        if tried == SAMPLE // 2 and not found:
            break
        try:
            pixels = images.viewed(source)
        except Exception:  # Decoding names every image that is at fault.
            continue
        face = main_face(pixels)
        found += face is not None and face.probability >= CERTAIN
        if found == ENOUGH:
            return True
    return False
