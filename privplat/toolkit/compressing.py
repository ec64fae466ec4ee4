"""JPEG as tensor operations, so that a search can take gradients through it."""

import io
import math

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

BLOCK = 8
_RED, _BLUE = 0.299, 0.114


class SoftJpeg:
    """With 4:2:0 chroma and the encoder's own tables. Rounding is real, and gradients pass straight through it."""

    def __init__(self, quality: int, device: torch.device) -> None:
        Image.new("RGB", (BLOCK, BLOCK)).save(file := io.BytesIO(), "JPEG", quality=quality)
        tables = Image.open(file).quantization  # type: ignore[attr-defined]
        self._steps = torch.tensor([tables[0], tables[1]], device=device).view(2, BLOCK, BLOCK) / 255
        positions = torch.arange(BLOCK, device=device)
        self._cosines = F.normalize(torch.cos(math.pi * positions[:, None] * (positions + 0.5) / BLOCK))
        (red, _, blue), luma = torch.eye(3), torch.tensor([_RED, 1 - _RED - _BLUE, _BLUE])
        colours = torch.stack([luma, (blue - luma) / (2 - 2 * _BLUE), (red - luma) / (2 - 2 * _RED)])
        self._to, self._back = colours.to(device), colours.inverse().to(device)

    def __call__(self, images: Tensor) -> Tensor:
        height, width = images.shape[2:]
        padded = F.pad(images, (0, -width % (2 * BLOCK), 0, -height % (2 * BLOCK)), mode="replicate")
        planes = torch.einsum("dc,nchw->ndhw", self._to, padded - 128 / 255)
        chroma = self._quantised(F.avg_pool2d(planes[:, 1:], 2), self._steps[1])
        luma, chroma = self._quantised(planes[:, :1], self._steps[0]), F.interpolate(chroma, None, 2.0, "bilinear")
        saved = torch.einsum("dc,nchw->ndhw", self._back, torch.cat([luma, chroma], 1)) + 128 / 255
        return saved[..., :height, :width].clamp(0, 1)

    @staticmethod
    def _blocks(planes: Tensor) -> Tensor:
        return planes.unflatten(3, (-1, BLOCK)).unflatten(2, (-1, BLOCK)).transpose(3, 4)

    def _quantised(self, planes: Tensor, steps: Tensor) -> Tensor:
        basis = torch.kron(self._cosines, self._cosines)
        blocks = self._blocks(planes.detach())
        rounded = ((blocks.flatten(4) @ basis.T / steps.flatten()).round() * steps.flatten()) @ basis
        return planes + (rounded.view(blocks.shape) - blocks).transpose(3, 4).reshape(planes.shape)
