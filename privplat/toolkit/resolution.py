"""Working on large images at a smaller size."""

import torch.nn.functional as F
from torch import Tensor


def shrunk(images: Tensor, side: int) -> Tensor:
    """To at most this side. It is linear, so it also serves for differences of images."""
    return F.interpolate(images, side, mode="area") if images.shape[-1] > side else images


def with_coarse(images: Tensor, coarse: Tensor) -> Tensor:
    """The detail of `images` that is too fine for `coarse` to hold, on top of that."""
    if coarse.shape == images.shape:
        return coarse
    return images + F.interpolate(coarse - shrunk(images, coarse.shape[-1]), images.shape[-1], mode="bicubic")
