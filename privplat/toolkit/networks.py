"""Small convolutional networks that work on patches: images with each 4 x 4 block folded into 48 channels.

Folding a dataset once takes every full-resolution tensor out of the training loop, where moving those costs more
than the arithmetic does. Strides are written as folds and 1 x 1 convolutions, whose gradients are fast in bf16.
"""

import math
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

M = TypeVar("M", bound=nn.Module)

PATCH = 4
CHANNELS = 3 * PATCH**2
_WIDTH = 32
_WIDEST = 128
_LARGEST_GRID = 7


def _geometry(size: int) -> tuple[list[int], int]:
    """The channels at each resolution, finest first, and the side of the coarsest."""
    halvings = max(1, math.ceil(math.log2(size / PATCH / _LARGEST_GRID)))
    return [min(_WIDTH << level, _WIDEST) for level in range(halvings + 1)], math.ceil(size / (PATCH << halvings))


def to_patches(images: Tensor) -> Tensor:
    """[N, 3, S, S] -> channels-last [N, 48, s, s], padded to a side that the networks can halve."""
    widths, grid = _geometry(images.shape[-1])
    padding = (grid * PATCH << (len(widths) - 1)) - images.shape[-1]
    padded = F.pad(images, (0, padding, 0, padding)) if padding else images
    return F.pixel_unshuffle(padded, PATCH).contiguous(memory_format=torch.channels_last)


def from_patches(patches: Tensor, size: int) -> Tensor:
    return F.pixel_shuffle(patches, PATCH)[..., :size, :size]


class _Down(nn.Conv2d):
    """A 2 x 2 convolution of stride 2."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(4 * inputs, outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        n, c, h, w = maps.shape
        blocks = maps.permute(0, 2, 3, 1).reshape(n, h // 2, 2, w // 2, 2 * c).transpose(2, 3)
        return super().forward(blocks.reshape(n, h // 2, w // 2, 4 * c).permute(0, 3, 1, 2))


class _Up(nn.Conv2d):
    """A transposed 2 x 2 convolution of stride 2."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, 4 * outputs, 1)

    def forward(self, maps: Tensor) -> Tensor:
        maps = super().forward(maps)
        n, c, h, w = maps.shape
        blocks = maps.permute(0, 2, 3, 1).reshape(n, h, w, 2, c // 2).transpose(2, 3)
        return blocks.reshape(n, 2 * h, 2 * w, c // 4).permute(0, 3, 1, 2)


class Encoder(nn.Module):
    """Patches -> [N, code]."""

    def __init__(self, size: int, code: int) -> None:
        super().__init__()
        widths, grid = _geometry(size)
        self.layers = nn.Sequential(nn.Conv2d(CHANNELS, widths[0], 1), nn.SiLU())
        for level in range(len(widths) - 1):
            self.layers.extend([_Down(widths[level], widths[level + 1]), nn.SiLU()])
        self.project = nn.Linear(widths[-1] * grid**2, code)

    def forward(self, patches: Tensor) -> Tensor:
        return self.project(self.layers(patches).permute(0, 2, 3, 1).flatten(1))


class Decoder(nn.Module):
    """[N, code] -> patches. Untrained, it gives zeros."""

    def __init__(self, size: int, code: int) -> None:
        super().__init__()
        widths, self.grid = _geometry(size)
        self.project = nn.Sequential(nn.Linear(code, widths[-1] * self.grid**2), nn.SiLU())
        self.layers = nn.Sequential()
        for level in reversed(range(len(widths) - 1)):
            self.layers.extend([_Up(widths[level + 1], widths[level]), nn.SiLU()])
        self.layers.append(_zeroed(nn.Conv2d(widths[0], CHANNELS, 3, padding=1)))

    def forward(self, code: Tensor) -> Tensor:
        return self.layers(self.project(code).view(len(code), self.grid, self.grid, -1).permute(0, 3, 1, 2))


class Restorer(nn.Module):
    """Patches -> patches, by a two-level U-Net. Untrained, it gives zeros."""

    def __init__(self, width: int = 2 * _WIDTH) -> None:
        super().__init__()
        self.enter = nn.Sequential(nn.Conv2d(CHANNELS, width, 1), nn.SiLU())
        self.coarse = nn.Sequential(
            *(_Down(width, width), nn.SiLU()), *(nn.Conv2d(width, width, 3, padding=1), nn.SiLU()), _Up(width, width)
        )
        self.leave = _zeroed(nn.Conv2d(width, CHANNELS, 3, padding=1))

    def forward(self, patches: Tensor) -> Tensor:
        fine = self.enter(patches)
        return self.leave(fine + self.coarse(fine))


def _zeroed(layer: M) -> M:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
