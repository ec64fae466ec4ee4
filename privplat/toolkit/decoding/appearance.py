"""What upright pictures look like, as scores that add to a pose's log prior."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import flat, known_mean, shrunk
from privplat.toolkit.decoding.poses import Pose

SIDE = 32
"""Of a thumbnail."""
CLASSIFIER_WEIGHT = 2000


class Gaussian:
    """A normal law of rows: their widest principal axes, and one variance for all other directions."""

    def __init__(self, rows: Array) -> None:
        self.mean = rows.mean(0)
        centred = rows - self.mean
        energy, weights = np.linalg.eigh((centred @ centred.T).astype(np.float64))
        energy, count = energy[::-1].clip(min=1e-9), min(len(rows) // 3, rows.shape[1] // 4, 64)
        self.axes = (centred.T @ (weights[:, ::-1][:, :count] / np.sqrt(energy[:count]))).astype(np.float32)
        self.rest = float(2 * energy[count:].sum() / rows.size + 1e-6)
        self.shrink = (energy[:count] / (energy[:count] + self.rest * len(rows))).astype(np.float32)

    def __call__(self, rows: Array) -> Array:
        """The log density, less a constant."""
        centred = rows - self.mean
        return (np.square(centred @ self.axes) @ self.shrink - np.square(centred).sum(1)) / (2 * self.rest)


class Appearance:
    """Scores thumbnails by normal laws of the `right` ones, and by a kernel ridge that tells those from the `wrong`."""

    def __init__(self, right: Array, wrong: Array) -> None:
        self.mean = known_mean(right)
        features = self._features(np.concatenate([right, wrong]))
        self.laws = [Gaussian(one[: len(right)]) for one in features]
        self.scales = [float(np.sqrt(one.var(0).sum() * len(features))) + 1e-6 for one in features]
        self.known = self._joined(features)
        labels = np.arange(len(self.known)) < len(right)
        gram = self._kernel(self.known) + 0.1 * np.eye(len(labels))
        self.weights = np.linalg.solve(gram, labels - labels.mean()).astype(np.float32)

    def __call__(self, small: Array) -> Array:
        features = self._features(small)
        density = sum(law(one) for law, one in zip(self.laws, features, strict=True))
        return density + CLASSIFIER_WEIGHT * self._kernel(self._joined(features)) @ self.weights

    def _joined(self, features: list[Array]) -> Array:
        parts = zip(features, self.laws, self.scales, strict=True)
        return np.hstack([(one - law.mean) / scale for one, law, scale in parts])

    def _kernel(self, rows: Array) -> Array:
        lengths = [np.einsum("nd,nd->n", one, one) for one in (rows, self.known)]
        return np.exp(rows @ self.known.T - np.add.outer(*lengths) / 2)

    def _features(self, small: Array) -> list[Array]:
        """Colours, the strength of edges, their directions, and local contrast."""
        small = np.where(np.isnan(small), self.mean, small)
        grey = small.mean(1)
        down, right = np.gradient(grey, axis=(1, 2))
        strength = np.sqrt(np.hypot(down, right) + 1e-3)
        slopes = np.stack([down, right, 0.7 * (down + right), 0.7 * (down - right)], 1) / strength[:, None]
        directions = _halved(_halved(np.maximum(np.hstack([slopes, -slopes]), 0)))
        directions /= np.sqrt(np.square(directions).sum(1, keepdims=True) + 200)
        detail = _halved(grey) - ndimage.gaussian_filter(_halved(grey), (0, 1.5, 1.5))
        detail /= np.sqrt(ndimage.gaussian_filter(detail**2, (0, 2, 2)) + 400)
        return [flat(one) for one in (_halved(small), _halved(strength), directions, detail)]


class Seams:
    """Scores cyclic shifts along one axis, by measures of rows or columns that a shift along the other leaves alone."""

    def __init__(self, upright: Sequence[Array], axis: int) -> None:
        self.axis = axis
        self.law = Gaussian(np.stack([self._lines(one).ravel() for one in upright]))

    def __call__(self, picture: Array) -> Array:
        lines = self._lines(picture)
        places = np.arange(lines.shape[1])
        return self.law(flat(lines[:, (places + places[:, None]) % len(places)].swapaxes(0, 1)))

    def _lines(self, picture: Array) -> Array:
        """[3, side]: each line's step from the last one, its roughness, and its contrast."""
        along = 3 - self.axis
        steps = [picture - np.roll(picture, 1, axis) for axis in (self.axis, along)]
        return np.log1p(np.stack([np.abs(one).mean((0, along)) for one in (*steps, picture - picture.mean())]))


class Corners:
    """Scores each whole angle by how blank the corners are that a turn by it would have left empty."""

    def __init__(self, shown: Array, poses: Sequence[Pose]) -> None:
        greys = np.stack([self._grey(one) for one in shown])
        full = np.ones((3, *greys.shape[1:]), np.float32)
        self.empty = np.stack([Pose(angle=angle).apply(full)[0].ravel() < 0.5 for angle in range(90)])
        angles = np.array([round(pose.angle) % 90 for pose in poses])
        blank, used = (
            np.bincount(flat(greys)[mask], minlength=64) + 1.0
            for mask in (self.empty[angles], self.empty.any(0) & ~self.empty[angles])
        )
        self.evidence = np.log(blank / blank.sum() / (used / used.sum()))
        misses = np.abs((np.array([self(one).argmax() for one in shown]) - angles + 45) % 90 - 45)
        self.tell = bool(np.median(misses) <= 2)
        """Whether they do. They do not if a turn fills them, or if the pictures' own corners are blank."""

    def __call__(self, picture: Array) -> Array:
        # Neighbouring pixels are far from independent.
        return np.tile(self.empty @ self.evidence[self._grey(picture).ravel()], 4) / 4

    @staticmethod
    def _grey(picture: Array) -> Array:
        return (shrunk(picture, 64).mean(0).clip(0, 255) // 4).astype(np.intp)


def _halved(pictures: Array) -> Array:
    rows = pictures[..., :-1:2, :] + pictures[..., 1::2, :]
    return rows[..., :-1:2] + rows[..., 1::2]
