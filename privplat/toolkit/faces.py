"""Finds and crops faces with MTCNN."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from privplat.core.data.faces import FEWEST_PIXELS, SMALLEST_FACE, detector, prominence
from privplat.core.interface.sources import Array

ENLARGED_SIDE, SEARCH_SIDE, LARGEST_SEARCH = 112, 256, 4096
MARGIN = 0.1
"""Around the detected box, as a share of its longer side."""


def aligned_face(pixels: Array) -> Array:
    """CelebA's aligned photos are 178 x 218, with the face always in this square."""
    height, width = pixels.shape[:2]
    return square(pixels, width / 2, height * 0.55, min(width, height) * 0.8)


def crop_face(pixels: Array) -> Array | None:
    """The square around the main face of an image [H, W, 3]: a large one near the centre. None if there is no face."""
    small = Image.fromarray((pixels >> 8).astype(np.uint8) if pixels.dtype == np.uint16 else pixels)
    small.thumbnail((SEARCH_SIDE, SEARCH_SIDE))
    # Looking for large faces first is several times faster, and mostly enough.
    for smallest in (size for size in (60, SMALLEST_FACE) if size <= min(small.size)):
        boxes, _ = detector(smallest).detect(small)
        if boxes is not None:
            corners = boxes.astype(float).reshape(-1, 2, 2) * (pixels.shape[1] / small.width)
            centres, sides = corners.mean(axis=1), np.ptp(corners, axis=1).max(axis=1)
            main = prominence(corners, pixels.shape[1], pixels.shape[0]).argmax()
            x, y = centres[main]
            return square(pixels, x, y, (1 + 2 * MARGIN) * sides[main])
    return None


def find_faces(pixels: Array) -> list["Box"]:
    """The square around every upright face of an 8-bit image, down to 20 px once it is shrunk to LARGEST_SEARCH."""
    small = Image.fromarray(pixels)
    small.thumbnail((LARGEST_SEARCH, LARGEST_SEARCH))
    boxes = detector(SMALLEST_FACE).detect(small)[0] if min(small.size) >= SMALLEST_FACE else None
    edges = () if boxes is None else boxes.astype(float) * (pixels.shape[1] / small.width)
    return [
        Box.about((x0 + x1) / 2, (y0 + y1) / 2, (1 + 2 * MARGIN) * max(x1 - x0, y1 - y0)) for x0, y0, x1, y1 in edges
    ]


def face_edges(pixels: Array, scale: float) -> list[tuple[slice, slice]]:
    """The rows and columns of each upright face of an 8-bit image, widened by `scale`. A small image is enlarged."""
    height, width = pixels.shape[:2]
    zoom = np.clip(max(height, width), ENLARGED_SIDE, LARGEST_SEARCH) / max(height, width)
    # MTCNN misses a face that fills the picture, unless it has a border.
    border, size = ENLARGED_SIDE // 8, (max(1, round(zoom * width)), max(1, round(zoom * height)))
    padded = np.pad(np.asarray(Image.fromarray(pixels).resize(size)), [(border, border)] * 2 + [(0, 0)])
    boxes = detector(SMALLEST_FACE).detect(padded)[0] if min(height, width) >= FEWEST_PIXELS else None
    found = []
    for corners in () if boxes is None else (boxes.astype(float).reshape(-1, 2, 2) - border) / zoom:
        (left, top), (right, bottom) = (corners.mean(axis=0) + scale * (corners - corners.mean(axis=0))).clip(0)
        found.append((slice(math.floor(top), math.ceil(bottom)), slice(math.floor(left), math.ceil(right))))
    return found


def square(pixels: Array, x: float, y: float, side: float) -> Array:
    return Box.about(x, y, side).cut(pixels)


@dataclass(frozen=True)
class Box:
    """A square, which may reach outside its image."""

    left: int
    top: int
    side: int

    @classmethod
    def about(cls, x: float, y: float, side: float) -> "Box":
        size = round(side)
        return cls(round(x - size / 2), round(y - size / 2), size)

    @property
    def centre(self) -> tuple[float, float]:
        return self.left + self.side / 2, self.top + self.side / 2

    def within(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """Its rows and columns of an image of this shape."""
        starts = zip((self.top, self.left), shape, strict=False)
        return tuple(slice(max(start, 0), min(start + self.side, limit)) for start, limit in starts)

    def inner(self, shape: Sequence[int]) -> tuple[slice, ...]:
        """The same pixels, as rows and columns of the box."""
        spans = zip(self.within(shape), (self.top, self.left), strict=True)
        return tuple(slice(span.start - start, span.stop - start) for span, start in spans)

    def cut(self, pixels: Array) -> Array:
        """Black where it lies outside the image."""
        result = np.zeros((self.side, self.side, 3), pixels.dtype)
        result[self.inner(pixels.shape)] = pixels[self.within(pixels.shape)]
        return result

    def overlap(self, other: "Box") -> float:
        """As a share of their union."""
        pairs = ((self.left, other.left), (self.top, other.top))
        shared = math.prod(max(0, min(a + self.side, b + other.side) - max(a, b)) for a, b in pairs)
        return shared / (self.side**2 + other.side**2 - shared)
