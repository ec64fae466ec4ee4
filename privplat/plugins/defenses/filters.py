"""The filters that people use by default. `inversion` and the informed attackers see through mild ones."""

import math
from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from privplat import Defense, Rows, hookimpl
from privplat.toolkit import filters


class Blur(Defense):
    """A Gaussian blur, with sigma in pixels."""

    name = "blur"
    remedies = ("images",)

    sigma: PositiveFloat = 4.0

    def release(self, images: Tensor) -> Tensor:
        return filters.blur(images, self.sigma)

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"sigma": (given.shape[-1] / 64, given.shape[-1] / 2)}

    def hiding_size(self) -> int:
        return math.ceil(filters.SIGMAS_ACROSS_A_FACE * self.sigma)


class Pixelate(Defense):
    """Replace each square block of pixels by its mean."""

    name = "pixelate"
    remedies = ("images",)

    block: PositiveInt = 8

    def release(self, images: Tensor) -> Tensor:
        return filters.enlarged(filters.block_means(images, self.block), self.block, images)

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"block": (2, given.shape[-1])}

    def hiding_size(self) -> int:
        return filters.BLOCKS_ACROSS_A_FACE * self.block


class Jpeg(Defense):
    """Save as a JPEG of low quality."""

    name = "jpeg"

    quality: Annotated[int, Field(ge=1, le=100)] = 10

    def release(self, images: Tensor) -> Tensor:
        return filters.jpeg(images, self.quality)

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"quality": (50, 1)}


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Blur, Pixelate, Jpeg]
