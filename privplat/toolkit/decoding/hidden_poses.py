"""Finding each image's pose where a fixed code hides the picture, and where the pose hides the code."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, product

import numpy as np
from scipy import fft

from privplat.core.interface.sources import Array
from privplat.toolkit.decoding.arrays import Stage, flat, most_natural, sample
from privplat.toolkit.decoding.poses import ORDERS, TURNS, Aligner, Pose, by_shift, by_turn, misfit

GROUP = [turn._replace(order=order, negated=(sign,) * 3) for order, sign, turn in product(ORDERS, (False, True), TURNS)]
REFERENCES = 8


def poses_before_code(release: Array, pictures: Array) -> list[Pose] | None:
    """The originals' poses, relative to one of them, under an exact code that may lie in low bits."""
    if release.dtype != np.uint8:
        return _by_counts(release.__getitem__, pictures)
    for bits in range(8, 0, -1):
        if poses := _by_counts(partial(_low_bits, release, bits), pictures, 8 - bits):
            return poses
    return _by_products(release, pictures)


def poses_after_code(shown: Array, pictures: Array) -> list[Pose] | None:
    """The poses that bring each release of an exact code into the same one."""
    return _by_counts(pictures.__getitem__, shown)


def _low_bits(release: Array, bits: int, row: int) -> Array:
    return release[row] & (2**bits - 1)


def _by_counts(fixed: Callable[[int], Array], moving: Array, dropped_bits: int = 0) -> list[Pose] | None:
    """No key, table or permutation changes in how many places two images are equal.

    So the right poses are those under which the `moving` rows equal a few others as often as the `fixed` rows do.
    """

    def posed(row: int, pose: Pose) -> Array:
        return np.ascontiguousarray(pose.apply(moving[row])) >> dropped_bits

    def fitting(row: int, references: list[Array], poses: list[Pose]) -> Iterator[Pose]:
        wanted = [np.count_nonzero(fixed(row) == fixed(other)) for other in anchors[: len(references)]]
        for pose in poses:
            one = posed(row, pose)
            if all(np.count_nonzero(one == other) == count for other, count in zip(references, wanted, strict=True)):
                yield pose

    anchors = sample(len(moving), REFERENCES).tolist()
    beams = [[posed(anchors[0], Pose())]]
    for row in anchors[1:]:
        longer = ([*beam, posed(row, pose)] for beam in beams for pose in fitting(row, beam, GROUP))
        if not (beams := list(islice(longer, 24))):
            return None
    found: list[Pose] = []
    for row in range(len(moving)):
        found.append(next(fitting(row, beams[0], [*dict.fromkeys(found), *GROUP]), Pose()))
    return found


def _by_products(release: Array, pictures: Array) -> list[Pose] | None:
    """For cyclic shifts under a permutation, which keeps the product of two images. The FFT gives it for all shifts."""
    if not np.array_equal(np.sort(release[0]), np.sort(pictures[0], None)):
        return None
    known = [fft.rfft2(pictures[0].astype(float))]
    found = [Pose()]
    for row in range(1, len(pictures)):
        own = fft.rfft2(pictures[row].astype(float))
        wanted = release[: len(known)].astype(float) @ release[row].astype(float)
        misses = np.abs(fft.irfft2((np.array(known) * own.conj()).sum(1), pictures.shape[2:]).T - wanted).sum(2).T
        if misses.min() > 0.5:
            return None
        found.append(Pose(divmod(int(misses.argmin()), pictures.shape[3])))
        if len(known) < REFERENCES / 2:
            known.append(fft.rfft2(found[-1].apply(pictures[row]).astype(float)))
    return found


def smoothest(decode: Stage, poses: Sequence[Pose], mean: Array) -> Stage:
    """Decodes a release in each of the poses."""
    moves = dict.fromkeys(Pose(mirror=pose.mirror, angle=pose.angle) for pose in poses)
    colours = dict.fromkeys((pose.order, pose.negated) for pose in poses)
    options = [move._replace(order=order, negated=negated) for move in moves for order, negated in colours]

    def best(shown: Array) -> Array:
        return most_natural(decode(flat(np.stack([pose.apply(shown.reshape(mean.shape)) for pose in options]))), mean)

    return lambda release: np.stack([best(row) for row in release])


def registrations(shown: Array) -> Iterator[Stage]:
    """Undoes poses that came after any code whose own pattern shows in the mean release. All end in the same pose.

    Under a key, a dark picture is much like a light one's negative, so colours are undone once and left alone once.
    """
    own, others = shown[: len(shown) * 2 // 3], shown[-8:]
    least, found = np.mean([misfit(Pose(), one, own[:32].mean(0)) for one in others]), None
    for align in (by_turn, by_shift):
        template = own[0].astype(np.float32)
        for count in (4, 8, 16, 32):
            template = _onto(template, align, True, own[:count]).mean(0).reshape(template.shape)
        if (error := np.mean([misfit(align(one, template), one, template) for one in others])) < least - 0.03:
            least, found = error, (template, align)
    if found:
        template, align = found
        template = _onto(template, align, True, own[:128]).mean(0).reshape(template.shape)
        yield from (partial(_onto, template, align, colours) for colours in (False, True))


def _onto(template: Array, align: Aligner, colours: bool, release: Array) -> Array:
    shown = release.reshape(-1, *template.shape)
    poses = [align(one, template) for one in shown]
    poses = poses if colours else [Pose(pose.shift, pose.mirror, pose.angle) for pose in poses]
    return flat(np.stack([pose.undo(one) for pose, one in zip(poses, shown, strict=True)]))
