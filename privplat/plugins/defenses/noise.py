"""Randomised defenses. Pooling several releases of one person averages their noise away."""

import math
from collections.abc import Mapping

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from privplat import Defense, Rows, hookimpl
from privplat.toolkit import filters


class Noise(Defense):
    """Add Gaussian noise to each pixel, in 0..1, or to each coordinate of a vector."""

    name = "noise"
    accepts = remedies = ("images", "vectors")

    sigma: NonNegativeFloat = 0.1

    def release(self, images: Tensor) -> Tensor:
        noisy = images + self.sigma * self.context.noise(images)
        return noisy.clamp(0, 1) if images.ndim == 4 else noisy

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        spread = given[:].flatten(1).var(0, correction=0).sum().sqrt().item() or 1
        # From a tenth of a coordinate's spread, to what drowns a leak that all coordinates share.
        return {"sigma": (spread / 10 / math.prod(given.shape[1:]) ** 0.5, 4 * spread)}


class DpPix(Defense):
    """Pixelate, and add Laplace noise: epsilon-private for a change of any m pixels (Fan 2018), not of a person."""

    name = "dp-pix"
    remedies = ("images",)

    epsilon: PositiveFloat = 1.0
    m: PositiveInt = 16
    block: PositiveInt = 16

    def release(self, images: Tensor) -> Tensor:
        means = filters.block_means(images, self.block)
        height, width = (torch.arange(side).div(self.block).long().bincount() for side in images.shape[2:])
        # A pixel has three channels, and moves the mean of a smaller block at the edge further.
        sensitivity = 3 * self.m / (height[:, None] * width).to(means)
        noisy = means + sensitivity / self.epsilon * self.context.noise(means, "laplace")
        return filters.enlarged(noisy.clamp(0, 1), self.block, images)

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"epsilon": (20, 0.05), "block": (max(2, given.shape[-1] // 16), given.shape[-1] // 2)}

    def hiding_size(self) -> int:
        return filters.BLOCKS_ACROSS_A_FACE * self.block


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Noise, DpPix]
