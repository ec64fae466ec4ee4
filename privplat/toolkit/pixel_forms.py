"""Forms in which images are correlated, from plain pixels to their detail alone."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.toolkit.filters import blur

Form = Callable[[Tensor], Tensor]
"""Images -> rows of unit length."""

SMALL = 64
BANDS = ((0, 1 / 32), (1 / 64, 1 / 16), (1 / 32, 1 / 6))
"""The finest and the coarsest detail that is kept, as shares of the side."""


def shrunk(images: Tensor) -> Tensor:
    size = [min(SMALL, side) for side in images.shape[2:]]
    return images if size == list(images.shape[2:]) else F.interpolate(images, size, mode="bilinear", antialias=True)


def plain(images: Tensor) -> Tensor:
    """The product of two such rows is Pearson's correlation."""
    rows = images.flatten(1)
    return F.normalize(rows - rows.mean(1, keepdim=True))


def forms(own: Tensor) -> Iterator[Form]:
    """For small images like the attacker's `own`."""
    yield plain
    side = max(own.shape[2:])
    bands = [partial(_band, fine=fine * side, coarse=coarse * side) for fine, coarse in BANDS]
    transforms: list[Form] = [lambda images: images, *bands, *(partial(_levelled, band) for band in bands)]
    for transform in transforms:
        yield from _centred(transform, own)


def _band(images: Tensor, fine: float, coarse: float) -> Tensor:
    return (blur(images, fine) if fine else images) - blur(images, coarse)


def _levelled(band: Form, images: Tensor) -> Tensor:
    """With one contrast everywhere, so that a few strong edges do not decide."""
    detail = band(images)
    contrast = blur(detail.abs().mean(1, keepdim=True), max(images.shape[2:]) / 24)
    return detail / (contrast + 0.2 * contrast.mean((2, 3), keepdim=True) + 1e-6)


def _centred(transform: Form, own: Tensor) -> Iterator[Form]:
    """Less the mean image, and then also whitened: the widest principal axes are scaled down to the next one."""
    rows = transform(own).flatten(1)
    mean = rows.mean(0)
    energy, mixes = (one.flip(-1) for one in torch.linalg.eigh(((rows - mean) @ (rows - mean).T).double()))
    energy = energy.clamp(min=1e-6 * energy[0].item() + 1e-12)

    def form(count: int) -> Form:
        axes = (mixes[:, :count] / energy[:count].sqrt()).float().T @ (rows - mean)
        excess = 1 - (energy[count] / energy[:count]).sqrt().float()

        def embed(images: Tensor) -> Tensor:
            centred = transform(images).flatten(1) - mean
            return F.normalize(centred - (centred @ axes.T * excess) @ axes)

        return embed

    yield from map(form, (0, min(len(own) // 4, len(mean) // 2)))
