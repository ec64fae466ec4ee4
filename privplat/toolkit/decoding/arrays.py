"""Small operations that the stages share."""

from collections.abc import Callable, Sequence
from functools import reduce

import cv2
import numpy as np

from privplat.core.interface.sources import Array

Stage = Callable[[Array], Array]
"""A step on the way from releases to pictures, for any rows."""


def chained(*stages: Stage) -> Stage:
    return lambda release: reduce(lambda rows, stage: stage(rows), stages, release)


def flat(rows: Array) -> Array:
    return rows.reshape(len(rows), -1)


def sample(count: int, most: int) -> Array:
    """Some indices, the same each time. They are not evenly spaced, which could follow a picture's edge."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


def of_each_channel(pictures: Array, most: int) -> Array:
    """The indices of some pixels, as many from each channel in turn."""
    area = pictures[0, 0].size
    return (sample(area, most) + area * np.arange(3)[:, None]).ravel()


def unit(values: Array, axis: int = 0) -> Array:
    """Centred and of length 1 along an axis, so that products are correlations. What is constant becomes 0."""
    if values.dtype.kind == "f" and np.abs(values).max(initial=0) > 1e30:  # Their sums would overflow.
        values = values / 2**32
    centred = values.astype(np.float32) - np.take(values, [0], axis).astype(np.float32)
    centred -= centred.mean(axis, keepdims=True)
    centred /= np.maximum(np.abs(centred).max(axis, keepdims=True), 1e-30)
    return centred / np.maximum(np.linalg.norm(centred, axis=axis, keepdims=True), 1)


def squared_error(guess: Array, truth: Array) -> float:
    return float(np.square(np.subtract(guess, truth, dtype=np.float32)).mean())


def most_natural(pictures: Array, mean: Array) -> Array:
    """The right one of several decodings. Wrong ones give noise, or else colours unlike the mean picture's."""
    roughness = sum(np.abs(np.diff(pictures, axis=axis)).sum((1, 2, 3)) for axis in (2, 3))
    likeness = unit(flat(pictures), 1) @ unit(mean.ravel())
    return pictures[np.where(roughness <= 1.02 * np.min(roughness), likeness, -2).argmax()]


def per_channel(function: Callable[[Array], Array], picture: Array) -> Array:
    """Runs a function of OpenCV, which wants the channels last."""
    return function(np.ascontiguousarray(picture.transpose(1, 2, 0), np.float32)).transpose(2, 0, 1)


def shrunk(picture: Array, side: int) -> Array:
    if picture.shape[-1] <= side:
        return picture.astype(np.float32)
    return per_channel(lambda one: cv2.resize(one, (side, side), interpolation=cv2.INTER_AREA), picture)


def known_mean(pictures: Sequence[Array] | Array) -> Array:
    """The mean picture without NaNs. A pixel that is never known is 0."""
    return (sum(map(np.nan_to_num, pictures)) / np.maximum(sum(~np.isnan(one) for one in pictures), 1)).astype("f4")


def filled(picture: Array, mean: Array) -> Array:
    """Each NaN becomes the mean picture, moved by as much as the nearest known pixels differ from it."""
    if not (missing := np.isnan(picture)).any():
        return picture

    def spread(values: Array) -> Array:
        def blurred(sigma: float) -> Array:
            return per_channel(lambda one: cv2.GaussianBlur(one, (0, 0), sigma), values)

        near = blurred(0.7) + 0.01 * blurred(max(2, picture.shape[-1] / 16))
        return near + 0.02 * near.sum(0)

    return np.where(missing, mean + spread(np.nan_to_num(picture - mean)) / (spread(~missing) + 1e-4), picture)
