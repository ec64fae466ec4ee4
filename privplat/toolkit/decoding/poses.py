"""Transforms that a defense may draw for each image, and finding which one leads from a picture to another."""

from collections.abc import Callable
from itertools import permutations, product
from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import flat, per_channel, shrunk, unit

ORDERS = list(permutations(range(3)))


class Pose(NamedTuple):
    """In this order: a cyclic shift, a mirror, a turn in degrees, an order of channels, and the negative of some."""

    shift: tuple[int, int] = (0, 0)
    mirror: bool = False
    angle: float = 0
    order: tuple[int, ...] = (0, 1, 2)
    negated: tuple[bool, ...] = (False, False, False)

    def apply(self, picture: Array) -> Array:
        picture = np.roll(picture, self.shift, (1, 2)) if any(self.shift) else picture
        return self._negative(_turned(picture[..., ::-1] if self.mirror else picture, self.angle, 0)[list(self.order)])

    def undo(self, picture: Array, outside: float = np.nan) -> Array:
        """Corners that the turn has cut off become `outside`."""
        picture = _turned(self.undo_colours(picture), -self.angle, outside)
        picture = picture[..., ::-1] if self.mirror else picture
        return np.roll(picture, (-self.shift[0], -self.shift[1]), (1, 2)) if any(self.shift) else picture

    def undo_colours(self, pictures: Array) -> Array:
        pictures = self._negative(pictures)
        return pictures if self.order == ORDERS[0] else pictures.take(np.argsort(self.order), -3)

    def _negative(self, pictures: Array) -> Array:
        if not any(self.negated):
            return pictures
        return np.where(np.array(self.negated)[:, None, None], 255 - pictures, pictures)


TURNS = [Pose(mirror=mirror, angle=angle) for mirror, angle in product((False, True), range(0, 360, 90))]
Aligner = Callable[[Array, Array], Pose]
"""Finds the pose that leads from its second picture to its first."""


def by_turn(shown: Array, original: Array) -> Pose:
    """Among mirrors and quarter turns."""
    return _coloured(max(TURNS, key=_likeness(shown, original)), shown, original)


def by_shift(shown: Array, original: Array) -> Pose:
    """Among those and all cyclic shifts."""
    grey = _grey(shown)
    spectra = fft.rfft2(np.stack([turn.undo(grey)[0] for turn in TURNS])) * fft.rfft2(_grey(original)[0]).conj()
    likeness = np.abs(fft.irfft2(spectra, shown.shape[1:]))
    turn, down, right = np.unravel_index(likeness.argmax(), likeness.shape)
    return _coloured(TURNS[turn]._replace(shift=(int(down), int(right))), shown, original)


def by_angle(shown: Array, original: Array) -> Pose:
    """Among mirrors and turns by any angle, which are shifts along the rings about the centre."""
    small = [_grey(shrunk(one, 64))[0] for one in (shown, original)]
    side = len(small[0])
    radius, angle = np.arange(1, side / 2 - 0.5)[:, None], np.radians(np.arange(0, 360, 0.5))
    places = [((side - 1) / 2 + radius * wave).astype(np.float32) for wave in (np.cos(angle), -np.sin(angle))]
    seen, *known = (
        fft.rfft(cv2.remap(np.ascontiguousarray(one), places[0], places[1], cv2.INTER_LINEAR))[:, 1:]
        for one in (*small, small[1][:, ::-1])
    )
    spectra = (radius * seen * np.conj(known)).sum(1)
    likeness = np.abs(fft.irfft(np.pad(spectra, ((0, 0), (1, 0)))))
    mirror, step = np.unravel_index(likeness.argmax(), likeness.shape)
    return _coloured(Pose(mirror=bool(mirror), angle=int(step) / 2), shown, original)


def misfit(pose: Pose, shown: Array, original: Array) -> float:
    """The share of the original's variance that `shown` does not explain, once the pose is undone."""
    upright = pose.undo(shown.astype(np.float32))
    known = ~np.isnan(upright)
    return 1 - max(0, float(unit(upright[known]) @ unit(original[known]))) ** 2


def _likeness(shown: Array, original: Array) -> Callable[[Pose], float]:
    first, second = _grey(shown), _grey(original)
    return lambda pose: abs(float(np.vdot(pose.undo(first), second)))


def _grey(picture: Array) -> Array:
    grey = picture.mean(0, keepdims=True, dtype=np.float32)
    return grey - grey.mean()


def _coloured(pose: Pose, shown: Array, original: Array) -> Pose:
    """Adds the order and the signs under which the channels agree best."""
    upright = flat(pose.undo(shown.astype(np.float32)))
    known = ~np.isnan(upright[0])
    seen, true = upright.compress(known, 1), flat(original).compress(known, 1).astype(np.float32)
    negated = (unit(seen, 1) @ unit(true, 1).T).sum(1) < 0
    seen = np.where(negated[:, None], 255 - seen, seen)
    agreement = (seen - seen.mean()).astype(np.float64) @ (true - true.mean()).T
    order = max(ORDERS, key=lambda order: agreement[range(3), order].sum())
    return pose._replace(order=order, negated=tuple(negated.tolist()))


def _turned(picture: Array, angle: float, outside: float) -> Array:
    if angle % 90 == 0:
        return np.rot90(picture, int(angle // 90), (1, 2))
    side = picture.shape[-1]
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2, (side - 1) / 2), angle, 1)
    return per_channel(lambda one: cv2.warpAffine(one, matrix, (side, side), borderValue=[outside] * 3), picture)
