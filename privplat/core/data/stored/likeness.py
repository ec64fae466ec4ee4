"""Compares a copy, and the previews in its file, with the original. Sizes and compression make no difference."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from privplat.core.interface.sources import Array

LARGEST, BLOCK = 1024, 4
LEVELS = 12
"""The most by which saving an image again moves the brightness of a block."""
SIDE = 48
SAME_VIEW = 0.25
"""A preview shows a picture if it misses less than this share of that picture's variance."""


def unchanged(original: Array, copy: Array) -> bool:
    """Of uint8 [H, W, 3]. It goes by the most changed place, since a hidden face can be a small part of a photo."""
    before, after = (np.asarray(Image.fromarray(one).convert("L")) for one in (original, copy))
    # A tool that drops the EXIF data leaves a phone's photo on its side.
    small, reference = _small(after), _small(before)
    gaps = [np.square(one - reference).mean() for one in _turns(small)]
    after = np.ascontiguousarray(_turns(after)[int(np.argmin(gaps))])
    height, width = min(before.shape, after.shape)
    scale = min(1, LARGEST / max(height, width)) / BLOCK
    size = max(1, round(width * scale)), max(1, round(height * scale))
    first, second = (
        np.asarray(Image.fromarray(one).resize(size, Image.Resampling.BILINEAR), int) for one in (before, after)
    )
    return bool(np.abs(first - second).max() <= min(LEVELS, np.ptp(first) / 8))  # A faint picture has little to lose.


def shown_by(preview: Array, original: Array, copy: Array) -> str:
    """`original`, `copy` or `other`."""
    views = [_small(one) for one in _framings(preview, original.shape[1] / original.shape[0])]
    before, after = _small(original), _small(copy)
    # A grey preview cannot be told by its colours.
    if np.ptp(preview, axis=2).max() < 8:
        before, after = (one @ np.array([0.299, 0.587, 0.114])[:, None] for one in (before, after))
    from_original, from_copy = (min(np.square(view - one).mean() for view in views) for one in (before, after))
    if from_copy <= from_original and from_copy <= SAME_VIEW * after.var() + 4:
        return "copy"
    return "original" if from_original <= SAME_VIEW * before.var() + 4 else "other"


def _framings(preview: Array, aspect: float) -> Iterator[Array]:
    """It may be stored turned, and with black bars."""
    for turned in _turns(preview):
        height, width = turned.shape[:2]
        top, left = (max(0, round(gap / 2)) for gap in (height - width / aspect, width - height * aspect))
        yield turned
        yield turned[top : height - top or None, left : width - left or None] if 2 * top < height else turned


def _turns(pixels: Array) -> list[Array]:
    return [np.rot90(side, turns) for side in (pixels, pixels[:, ::-1]) for turns in range(4)]


def _small(pixels: Array) -> Array:
    if not pixels.size:
        return np.zeros((SIDE, SIDE, 3))
    return np.asarray(Image.fromarray(np.ascontiguousarray(pixels)).resize((SIDE, SIDE), Image.Resampling.BOX), float)
