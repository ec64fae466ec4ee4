"""Undoing a pose without the original, by which way round the picture looks most like the attacker's own."""

from collections import Counter
from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy import ndimage, special

from privplat.core.interface.data import Array
from privplat.toolkit.decoding.arrays import filled, flat, shrunk, squared_error
from privplat.toolkit.decoding.poses import Pose

SIDE = 32
ANGLE_STEP = 2
SHIFTS_TRIED = 4
TEMPERATURES = [1, 2, 4, 8, 16, 32, 64, 128]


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
    """What upright pictures look like: their thumbnails, their edges and, to place a seam, their rows and columns."""

    def __init__(self, upright: Sequence[Array], shifted: bool) -> None:
        small = np.stack([shrunk(one, SIDE) for one in upright])
        self.mean = np.nan_to_num(small).sum(0) / np.maximum((~np.isnan(small)).sum(0, dtype=np.float32), 1)
        self.laws = [Gaussian(features) for features in self._features(small)]
        self.lines = [Gaussian(np.stack([_lines(one, axis).ravel() for one in upright])) for axis in (1, 2) if shifted]

    def __call__(self, small: Array) -> Array:
        return sum(law(features) for law, features in zip(self.laws, self._features(small), strict=True))

    def of_shifts(self, picture: Array, axis: int) -> Array:
        """The log density for each shift along an axis. Shifts along the other axis do not change it."""
        lines = _lines(picture, axis)
        places = np.arange(lines.shape[1])
        return self.lines[axis - 1](flat(lines[:, (places + places[:, None]) % len(places)].swapaxes(0, 1)))

    def _features(self, small: Array) -> list[Array]:
        small = np.where(np.isnan(small), self.mean, small)
        edges = [np.sqrt(np.abs(np.diff(small, axis=axis)).mean(1)) for axis in (2, 3)]
        return [flat(_halved(small)), np.hstack([flat(_halved(one)) for one in edges])]


class Upright:
    """The mean of a picture over the poses that it may be in, weighted by their posterior."""

    def __init__(self, shown: Array, poses: Sequence[Pose]) -> None:
        self.colours = _log_shares([Pose(order=pose.order, negated=pose.negated) for pose in poses])
        self.turns = _turns(poses)
        side, shifted = shown.shape[-1], any(any(pose.shift) for pose in poses)
        self.shifts = [_log_density([pose.shift[axis] for pose in poses], side) for axis in range(2) if shifted]
        upright = [pose.undo(one.astype(np.float32)) for pose, one in zip(poses, shown, strict=True)]
        self.mean = sum(map(np.nan_to_num, upright)) / np.maximum(sum(~np.isnan(one) for one in upright), 1)
        self.temperature = self._temperature(shown, upright)
        self.appearance = Appearance(upright, shifted)

    def __call__(self, shown: Array) -> Array:
        return np.stack([self._undone(one.astype(np.float32)) for one in shown])

    def _undone(self, picture: Array) -> Array:
        poses, _, prior, density = self._candidates(picture, self.appearance)
        posterior = special.softmax(prior + density / self.temperature)
        best = [place for place in np.argsort(-posterior)[:12] if posterior[place] > 0.02 * posterior.max()]
        undone = np.average([poses[place].undo(picture) for place in best], 0, posterior[best])
        return filled(undone, self.mean).astype(np.float32)

    def _candidates(self, picture: Array, appearance: Appearance) -> tuple[list[Pose], Array, Array, Array]:
        """Poses, with the thumbnail, the log prior and the log density of each."""
        placed, thumbnail = [], shrunk(picture, SIDE)
        for turn, prior in self.turns.items():
            if not self.shifts:
                placed.append((turn, turn.undo(thumbnail), prior, 0.0))
                continue
            down, right = (appearance.of_shifts(turn.undo(picture), axis) for axis in (1, 2))
            likely = [
                np.argsort(-one - 4 * known)[:SHIFTS_TRIED]
                for one, known in zip((down, right), self.shifts, strict=True)
            ]
            for y, x in product(*likely):
                pose, chance = turn._replace(shift=(y, x)), prior + self.shifts[0][y] + self.shifts[1][x]
                placed.append((pose, shrunk(pose.undo(picture), SIDE), chance, down[y] + right[x]))
        moves, thumbnails, priors, seams = zip(*placed, strict=True)
        poses = [move._replace(order=one.order, negated=one.negated) for one in self.colours for move in moves]
        small = np.concatenate([one.undo_colours(np.stack(thumbnails)) for one in self.colours])
        joint = np.add.outer(list(self.colours.values()), priors).ravel()
        return poses, small, joint, appearance(small) + np.tile(seams, len(self.colours))

    def _temperature(self, shown: Array, upright: list[Array]) -> float:
        """A normal law is too sure of itself. Each half of the rows tells by how much, for a law of the other half."""
        errors, rows = np.zeros(len(TEMPERATURES)), np.arange(len(shown))
        for own, others in (halves := np.array_split(rows, 2), halves[::-1]):
            appearance = Appearance([upright[row] for row in own], bool(self.shifts))
            for row in others[:24]:
                _, small, prior, density = self._candidates(shown[row].astype(np.float32), appearance)
                small, true = (
                    np.where(np.isnan(one), appearance.mean, one) for one in (small, shrunk(upright[row], SIDE))
                )
                guesses = special.softmax(prior + density / np.array(TEMPERATURES)[:, None], 1).astype(
                    np.float32
                ) @ flat(small)
                errors += [squared_error(guess, true.ravel()) for guess in guesses]
        return TEMPERATURES[int(errors.argmin())]


def _turns(poses: Sequence[Pose]) -> dict[Pose, float]:
    if all(pose.angle % 90 == 0 for pose in poses):
        return _log_shares([Pose(mirror=pose.mirror, angle=pose.angle) for pose in poses])
    angles = _log_density([round(pose.angle / ANGLE_STEP) for pose in poses], 360 // ANGLE_STEP)
    mirrors = _log_shares([Pose(mirror=pose.mirror) for pose in poses])
    return {
        mirror._replace(angle=ANGLE_STEP * int(step)): share + angles[step]
        for mirror, share in mirrors.items()
        for step in np.flatnonzero(angles > angles.max() - 6)
    }


def _log_shares(poses: Sequence[Pose]) -> dict[Pose, float]:
    return {pose: float(np.log(count / len(poses))) for pose, count in Counter(poses).items()}


def _log_density(steps: Sequence[int], period: int) -> Array:
    """A histogram on a circle. It is smoothed unless its values keep recurring."""
    counts = np.bincount(np.array(steps) % period, minlength=period) / len(steps)
    novel = np.sum(counts == 1 / len(steps)) / len(steps) + 0.01
    smooth = ndimage.gaussian_filter1d(counts, period / 32, mode="wrap")
    return np.log(max(0, 1 - 3 * novel) * counts + novel * smooth + 1e-9)


def _lines(picture: Array, axis: int) -> Array:
    """[3, side]: for each row or column, its step from the last one, its own roughness, and its contrast."""
    steps = [picture - np.roll(picture, 1, one) for one in (axis, 3 - axis)]
    return np.log(1 + np.stack([np.abs(one).mean((0, 3 - axis)) for one in (*steps, picture - picture.mean())]))


def _halved(pictures: Array) -> Array:
    rows = pictures[..., :-1:2, :] + pictures[..., 1::2, :]
    return rows[..., :-1:2] + rows[..., 1::2]
