"""Searches a photo for every face, however it is turned or cut. In doubt, a place counts as a face."""

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from privplat.core.interface.sources import Array
from privplat.toolkit.faces import MARGIN, Box, find_faces

PASSES = ((256, 30), (1024, 30), (2048, 90))
"""The side to which the photo is shrunk, and the step of its turns in degrees. Fine passes cost more, so turn less."""
SMALLEST, PADDING = 24, 56
"""In pixels of a pass. A face that needs more padding is large enough for the pass before."""
POSSIBLE, SURE, SURE_AT_A_NECK = 0.8, 0.95, 0.99
"""Of MTCNN's score. A possible face counts if it is found twice. A neck and its mirror image can pass for a face."""
WIDER = 1.25
"""Than a face's crop, to take in its outline and ears."""
_GREY = (128, 128, 128)


@dataclass(frozen=True)
class Face:
    box: Box
    """As datasets crop it."""
    extent: Box
    """All that must be covered to hide it."""
    sure: bool
    upright: bool
    """Whether it is found in the photo as it is, and no better in a turned copy."""


@dataclass(frozen=True)
class _Find:
    box: Box
    score: float
    angle: int | None
    """None in the photo as it is."""


def search(pixels: Array) -> list[Face]:
    """Of an 8-bit image [H, W, 3]."""
    groups = [[_Find(box, 0, None)] for box in find_faces(pixels)]
    for find in sorted(_finds(pixels), key=lambda find: -find.score):
        if group := next((group for group in groups if _same_face(group[0].box, find.box)), None):
            group.append(find)
        else:
            groups.append([find])
    faces: list[Face] = []
    for group in filter(_credible, groups):
        faces.append(_face(group, faces))
    return faces


@functools.cache
def _detector() -> Any:
    from facenet_pytorch import MTCNN

    return MTCNN(min_face_size=SMALLEST, thresholds=[0.6, 0.6, POSSIBLE])


def _finds(pixels: Array) -> Iterator[_Find]:
    height, width = pixels.shape[:2]
    for side, step in PASSES:
        small = Image.fromarray(pixels)
        small.thumbnail((side, side))
        scale = max(height, width) / max(small.size)
        # A mirror completes a face that the edge has cut.
        padded = Image.fromarray(np.pad(np.asarray(small), [(PADDING, PADDING)] * 2 + [(0, 0)], "symmetric"))
        for angle in range(0, 360, step):
            for across, down, length, score in _turned(padded, angle):
                across, down, length = scale * across, scale * down, scale * length
                # Further out, it is only the mirror image of a face.
                if max(abs(across) - width / 2, abs(down) - height / 2) < length / 4:
                    box = Box.about(width / 2 + across, height / 2 + down, (1 + 2 * MARGIN) * length)
                    yield _Find(box, score, angle)
        if scale == 1:
            return


def _turned(image: Image.Image, angle: int) -> Iterator[tuple[float, float, float, float]]:
    """The place, side and score of each face in a turned copy. Places count from the centre of `image`."""
    turned = image.rotate(angle, Image.Resampling.BILINEAR, expand=True, fillcolor=_GREY)
    boxes, scores = _detector().detect(turned)
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    for (x0, y0, x1, y1), score in () if boxes is None else zip(boxes, scores, strict=True):
        x, y = (x0 + x1 - turned.width) / 2, (y0 + y1 - turned.height) / 2
        yield cos * x - sin * y, sin * x + cos * y, max(x1 - x0, y1 - y0), score


def _same_face(first: Box, other: Box) -> bool:
    return math.dist(first.centre, other.centre) < 0.4 * first.side and other.side < 2 * first.side


def _credible(group: Sequence[_Find]) -> bool:
    """Among so many copies, clutter looks like a face once by chance."""
    first, *others = group
    return first.angle is None or first.score >= SURE or any(2 * one.box.side > first.box.side for one in others)


def _face(group: Sequence[_Find], better: Sequence[Face]) -> Face:
    """From all finds of one face. The first is that in the photo as it is, or else the best."""
    first, best = group[0], max(group, key=lambda find: find.score)
    # A forehead or a chin, upside down, can pass for a second face. It is covered, but not counted.
    part = any(face.sure and math.dist(face.box.centre, first.box.centre) < face.box.side / 2 for face in better)
    needed = SURE_AT_A_NECK if any(_at_neck(face, first.box) for face in better) else SURE
    plain, sure = first.angle is None, best.score >= needed and not part
    turned = sure and best.angle not in (0, 30, 330)
    wide = [Box.about(*find.box.centre, WIDER * find.box.side) for find in (first, best)]
    left, top = min(box.left for box in wide), min(box.top for box in wide)
    right, bottom = max(box.left + box.side for box in wide), max(box.top + box.side for box in wide)
    extent = Box.about((left + right) / 2, (top + bottom) / 2, max(right - left, bottom - top))
    return Face(first.box, extent, plain or sure, plain and not turned)


def _at_neck(face: Face, box: Box) -> bool:
    """Whether the box is straight below an upright face, and reaches up to it."""
    across, down = np.subtract(box.centre, face.box.centre)
    return face.upright and abs(across) < face.box.side / 2 and down > 0 and face.extent.overlap(box) > 0
