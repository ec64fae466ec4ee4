"""Undoing a pose without the original, by which way round the picture looks most like the attacker's own."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
from scipy import ndimage, special

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.appearance import SIDE, Appearance, Corners, Seams
from privplat.toolkit.decoding.arrays import filled, flat, known_mean, shrunk
from privplat.toolkit.decoding.poses import Pose

MOST_ROWS, MOST_ANGLES, MOST_SHIFTS = 400, 120, 4
TEMPERATURES = 2.0 ** np.arange(2, 11)


class Upright:
    """The mean of a picture over the poses that it may be in, weighted by their posterior."""

    def __init__(self, shown: Array, poses: Sequence[Pose]) -> None:
        shown, poses = shown[:MOST_ROWS], poses[:MOST_ROWS]
        upright = [pose.undo(one.astype(np.float32)) for pose, one in zip(poses, shown, strict=True)]
        self.mean = known_mean(upright)
        self.colours = _log_shares([Pose(order=pose.order, negated=pose.negated) for pose in poses])
        self.mirrors = _log_shares([Pose(mirror=pose.mirror) for pose in poses])
        self.angles = _log_density([round(pose.angle) for pose in poses], 360)
        self.corners = Corners(shown, poses) if any(pose.angle % 90 for pose in poses) else None
        axes = (0, 1) if any(any(pose.shift) for pose in poses) else ()
        self.shifts = [_log_density([pose.shift[axis] for pose in poses], shown.shape[-1]) for axis in axes]
        self.seams = [Seams(upright, axis + 1) for axis in axes]
        right, wrong = np.stack([shrunk(one, SIDE) for one in upright]), self._mistakes(shown, poses)
        self.temperature = self._temperature(shown, right, wrong)
        self.appearance = Appearance(right, np.concatenate(wrong))

    def __call__(self, shown: Array) -> Array:
        return np.stack([self._undone(one.astype(np.float32)) for one in shown])

    def _undone(self, picture: Array) -> Array:
        poses, _, prior, score = self._candidates(picture, self.appearance)
        posterior = special.softmax(prior + score / self.temperature)
        best = [place for place in np.argsort(-posterior)[:12] if posterior[place] > 0.05 * posterior.max()]
        undone = np.average([poses[place].undo(picture) for place in best], 0, posterior[best])
        return filled(undone, self.mean).astype(np.float32)

    def _candidates(self, picture: Array, appearance: Appearance) -> tuple[list[Pose], Array, Array, Array]:
        """Poses, with the thumbnail, the log prior and the score of each."""
        moves, thumbnails, priors, seams = zip(*self._moves(picture), strict=True)
        poses = [move._replace(order=one.order, negated=one.negated) for one in self.colours for move in moves]
        small = np.concatenate([one.undo_colours(np.stack(thumbnails)) for one in self.colours])
        prior = np.add.outer(list(self.colours.values()), priors).ravel()
        return poses, small, prior, appearance(small) + np.tile(seams, len(self.colours))

    def _moves(self, picture: Array) -> Iterator[tuple[Pose, Array, float, float]]:
        """The likely poses but for colours, each with its thumbnail, its log prior and the score of its seams."""
        angles = self.angles + self.corners(picture) if self.corners and self.corners.tell else self.angles
        likely, thumbnail = np.flatnonzero(angles > angles.max() - 6), shrunk(picture, SIDE)
        for (mirror, share), angle in product(self.mirrors.items(), likely[:: -(-len(likely) // MOST_ANGLES)]):
            turn, prior = mirror._replace(angle=int(angle)), share + angles[angle]
            if not self.shifts:
                yield turn, turn.undo(thumbnail), prior, 0
                continue
            down, right = (seams(turn.undo(picture)) for seams in self.seams)
            tried = (np.argsort(-one - 8 * known) for one, known in zip((down, right), self.shifts, strict=True))
            for y, x in product(*(one[:MOST_SHIFTS] for one in tried)):
                pose, chance = turn._replace(shift=(y, x)), prior + self.shifts[0][y] + self.shifts[1][x]
                yield pose, shrunk(pose.undo(picture), SIDE), chance, 4 * (down[y] + right[x])

    def _mistakes(self, shown: Array, poses: Sequence[Pose]) -> list[Array]:
        """For each picture, thumbnails that are undone by the poses of a few others."""
        draws, mistakes = np.random.default_rng(0), []
        for picture, own in zip(shown, poses, strict=True):
            others = [poses[row] for row in draws.integers(len(poses), size=12)]
            if self.corners and self.corners.tell:
                others = [one._replace(angle=own.angle + 90 * round((one.angle - own.angle) / 90)) for one in others]
            others = [one for one in dict.fromkeys(others) if one != own][:4]
            small = [shrunk(one.undo(picture.astype(np.float32)), SIDE) for one in others]
            mistakes.append(np.array(small, np.float32).reshape(-1, *shrunk(picture, SIDE).shape))
        return mistakes

    def _temperature(self, shown: Array, right: Array, wrong: list[Array]) -> float:
        """The scores are too sure of themselves. Each half of the rows tells by how much, for a fit to the other."""
        errors, halves = np.zeros(len(TEMPERATURES)), np.array_split(np.arange(len(shown)), 2)
        for own, others in (halves, halves[::-1]):
            appearance = Appearance(right[own], np.concatenate([wrong[row] for row in own]))
            for row in others[:32]:
                _, small, prior, score = self._candidates(shown[row].astype(np.float32), appearance)
                small, true = (np.where(np.isnan(one), appearance.mean, one) for one in (small, right[row]))
                posteriors = special.softmax(prior + score / TEMPERATURES[:, None], 1).astype(np.float32)
                errors += np.square(posteriors @ flat(small) - true.ravel()).sum(1)
        return TEMPERATURES[errors.argmin()]


def _log_shares(poses: Sequence[Pose]) -> dict[Pose, float]:
    return {pose: float(np.log(count / len(poses))) for pose, count in Counter(poses).items()}


def _log_density(steps: Sequence[int], period: int) -> Array:
    """A histogram on a circle. It is smoothed as far as values have occurred only once."""
    counts = np.bincount(np.array(steps) % period, minlength=period)
    novel = min(1, 3 * np.sum(counts == 1) / len(steps))
    smooth = ndimage.gaussian_filter1d(counts.astype(float), period / 32, mode="wrap")
    return np.log(((1 - novel) * counts + novel * smooth) / len(steps) + 1e-9)
