"""Finds and crops faces with MTCNN, whose weights ship inside facenet-pytorch."""

import functools
from typing import Any

import numpy as np
from PIL import Image

from privplat.core.data import Array

SEARCH_SIDE = 256
MARGIN = 0.1
"""Around the detected box, as a share of its longer side."""


@functools.cache
def _detector(smallest: int) -> Any:
    from facenet_pytorch import MTCNN  # Here, so that datasets that need no detector load without it.

    return MTCNN(min_face_size=smallest)


def crop_face(pixels: Array) -> Array | None:
    """The square around the main face of an image [H, W, 3]: a large one near the centre. None if there is no face."""
    small = Image.fromarray((pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels)
    small.thumbnail((SEARCH_SIDE, SEARCH_SIDE))
    # Looking for large faces first is several times faster, and mostly enough.
    for smallest in (size for size in (60, 20) if size <= min(small.size)):
        boxes, _ = _detector(smallest).detect(small)
        if boxes is not None:
            corners = boxes.astype(float).reshape(-1, 2, 2) * (pixels.shape[1] / small.width)
            centres, sides = corners.mean(axis=1), np.ptp(corners, axis=1).max(axis=1)
            main = (sides - np.linalg.norm(centres - np.array(pixels.shape[1::-1]) / 2, axis=1)).argmax()
            x, y = centres[main]
            return square(pixels, x, y, (1 + 2 * MARGIN) * sides[main])
    return None


def square(pixels: Array, x: float, y: float, side: float) -> Array:
    """The square about (x, y), black where it lies outside the image."""
    size = round(side)
    left, top = round(x - size / 2), round(y - size / 2)
    inside = pixels[max(top, 0) : top + size, max(left, 0) : left + size]
    result = np.zeros((size, size, 3), pixels.dtype)
    result[max(-top, 0) :, max(-left, 0) :][: len(inside), : inside.shape[1]] = inside
    return result
