"""Generated fundus photos, so that the platform can be tried and tested with no download and no real patient."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from pydantic import Field

from privplat import Dataset, Listing, hookimpl

SIDE = 192
GRADES = 5
LESIONS_PER_GRADE = 5
EYES = ("left", "right")

Point = NDArray[np.float64]
_Y, _X = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j].astype(np.float32)


def _vessel(rng: np.random.Generator, start: Point, angle: float, width: float, bend: float) -> Iterator[list[float]]:
    """The segments (x0, y0, x1, y1, width) of a vessel and its branches, in a field that spans -1..1."""
    while width > 1 and np.hypot(*start) < 1.2:
        angle += bend + rng.normal(0, 0.16)
        end = start + 0.09 * np.array([np.cos(angle), np.sin(angle)])
        yield [*start, *end, width]
        if rng.random() < 0.3:
            yield from _vessel(rng, end, angle + rng.choice([-0.8, 0.8]), 0.6 * width, 0)
        start, width, bend = end, 0.92 * width, 0.85 * bend


def _pixels(coordinates: list[float]) -> list[float]:
    return [(value + 1) * SIDE / 2 for value in coordinates]


def _glow(centre: Point, radius: float) -> NDArray[np.float32]:
    return np.exp(-((_X - float(centre[0])) ** 2 + (_Y - float(centre[1])) ** 2) / radius**2)[..., None]


def grade_of(subject: int) -> int:
    return subject % GRADES


def left_eye(subject: int) -> Image.Image:
    """What all of a subject's photos share: pigment, optic disc, vessel tree and lesions."""
    rng = np.random.default_rng([0, subject])
    disc, macula = rng.normal([-0.5, 0], 0.05), rng.normal([0.15, 0.02], 0.03)
    pigment = rng.normal([190, 92, 48], [14, 10, 8])
    field = pigment * (1 - 0.35 * _glow(macula, 0.2)) + np.array([70, 130, 100]) * _glow(disc, 0.13)
    image = Image.fromarray(field.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(image)
    for angle, bend in ((-1.35, 0.25), (1.35, -0.25), (-2.2, 0), (2.2, 0)):
        for *ends, width in _vessel(rng, disc, angle, rng.uniform(3.5, 5), bend):
            draw.line(_pixels(ends), tuple((pigment * [0.62, 0.35, 0.4]).astype(int).tolist()), round(width))
    for number in range(LESIONS_PER_GRADE * grade_of(subject)):
        exudate = number % LESIONS_PER_GRADE != 0  # The others are haemorrhages.
        centre, radius = rng.normal(macula, 0.2 if exudate else 0.35), rng.uniform(0.04, 0.06)
        draw.ellipse(_pixels([*(centre - radius), *(centre + radius)]), (245, 215, 110) if exudate else (85, 12, 10))
    return image


def photograph(subject: int, photo: int) -> NDArray[np.uint8]:
    """One visit to the camera, with its own aim, focus, lighting and noise. The right eye mirrors the left."""
    rng = np.random.default_rng([1, subject, photo])
    image = left_eye(subject)
    shift = tuple(rng.normal(0, 0.015 * SIDE, 2).tolist())
    image = image.rotate(rng.normal(0, 4), Image.Resampling.BILINEAR, translate=shift, fillcolor=(150, 70, 36))
    pixels: NDArray[np.floating] = np.asarray(
        image.filter(ImageFilter.GaussianBlur(rng.uniform(0.6, 1.4))), dtype=np.float32
    )
    pixels = pixels[:, ::-1] if EYES[photo % 2] == "right" else pixels
    light = rng.uniform(0.8, 1.15) * (0.55 + 0.5 * _glow(rng.normal(0, 0.15, 2), 1.0))
    pixels = pixels * light + 3 * rng.standard_normal((SIDE, SIDE, 1), dtype=np.float32)
    return (pixels * (np.hypot(_X, _Y) < 0.96)[..., None]).clip(0, 255).astype(np.uint8)


class Phantom(Dataset):
    """Generated fundus photos for demonstration, with a grade that lesions set, and an eye."""

    name = "phantom"

    subjects: Annotated[int, Field(ge=1, le=100_000)] = 90
    photos: Annotated[int, Field(ge=1, le=20)] = 4

    def load(self) -> Listing:
        shots = [(subject, photo) for subject in range(self.subjects) for photo in range(self.photos)]
        return Listing(
            files=[f"{subject:05}_{photo:02}" for subject, photo in shots],
            images=[partial(photograph, subject, photo) for subject, photo in shots],
            subjects=[f"{subject:05}" for subject, _ in shots],
            labels={
                "grade": [str(grade_of(subject)) for subject, _ in shots],
                "eye": [EYES[photo % 2] for _, photo in shots],
            },
            keep=["grade"],
            size=64,
            demo=True,
        )


@hookimpl
def privplat_datasets() -> list[type[Dataset]]:
    return [Phantom]
