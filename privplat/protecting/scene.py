"""One region of a photo, as a differentiable path from a change to what a stranger's classifier would be shown."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from kornia.enhance import jpeg_codec_differentiable
from torch import Tensor

from privplat.core.interface.sources import Array
from privplat.toolkit import filters
from privplat.toolkit.faces import Box

SHIFT, ZOOM = 0.06, 0.15
"""By how much another detector's crop may differ, as a share of its side."""
GUESSES = 3
FEATHER = 0.06
_BLOCK = 16  # JPEG's, with 4:2:0 chroma.


def lanczos(first: float, length: float, count: int, inputs: int) -> Tensor:
    """[count, inputs]: Pillow's resampling of a span of a row, which is black beyond the row's ends."""
    step = length / count
    centres = first + (torch.arange(count) + 0.5) * step
    span = torch.arange(math.floor(first), math.ceil(first + length))
    distances = (span + 0.5 - centres[:, None]) / max(1, step)
    weights = (distances.sinc() * (distances / 3).sinc()).where(distances.abs() < 3, 0)
    inside = (span >= 0) & (span < inputs)
    return torch.zeros(count, inputs).index_copy_(1, span[inside], (weights / weights.sum(1, keepdim=True))[:, inside])


def feathered(side: int, share: float = FEATHER) -> Tensor:
    """[side]: 1 in the middle, falling to 0 at both ends."""
    places = (torch.arange(side) + 0.5) / side
    return (places.minimum(1 - places) / share).clamp(max=1) if share else torch.ones(side)


class Scene:
    """A change is [3, size, size]. It is enlarged to cover the box, so it survives being shrunk again."""

    def __init__(self, shape: Sequence[int], box: Box, size: int, is_face: bool, device: torch.device) -> None:
        self.box, self._size, self._device = box, size, device
        self.crops = [box]
        """The boxes at which it has really been found."""
        self.change = torch.zeros(3, size, size, device=device)
        reach, spans, self._enlarge = math.ceil(box.side * 0.25), [], []
        for start, limit in ((box.top, shape[0]), (box.left, shape[1])):
            low = max(0, start - reach) // _BLOCK * _BLOCK
            high = min(limit, math.ceil((start + box.side + reach) / _BLOCK) * _BLOCK)
            spans.append(slice(low, high))
            weights = lanczos(0, size, box.side, size) * feathered(box.side, FEATHER * is_face)[:, None]
            places = torch.arange(low, high) - start
            inside = (places >= 0) & (places < box.side)
            self._enlarge.append((weights[places.clamp(0, box.side - 1)] * inside[:, None]).to(device))
        self.window = tuple(spans)

    def offset(self, change: Tensor | None = None) -> Tensor:
        """What a change adds to the window, [3, h, w]."""
        return self._enlarge[0] @ (self.change if change is None else change) @ self._enlarge[1].T

    def viewer(self, original: Array, current: Array, quality: int | None) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """For `Adversarial.perturb`. `current` is the photo in levels, with every change but this one's."""
        clean, base = (
            torch.tensor(p[self.window], device=self._device).permute(2, 0, 1) / 255 for p in (original, current)
        )

        def views(change: Tensor) -> tuple[Tensor, Tensor]:
            changed = (base + self.offset(change)).clamp(0, 1)
            saved = changed.detach().mul(255).round() / 255
            if quality is not None:  # The real encoder gives the values, and a differentiable one their gradient.
                changed = jpeg_codec_differentiable(changed[None], changed.new_tensor([quality]))[0]
                saved = filters.jpeg(saved[None], quality)[0]
            pair = torch.stack([changed + (saved - changed).detach(), clean])
            crops = torch.stack([self._crop(pair, box) for box in [*self.crops[-2:], *self._guesses()]], dim=1)
            return crops[0], crops[1].detach()

        return views

    def _guesses(self) -> list[Box]:
        box, guesses = self.crops[-1], []
        for across, down, zoom in np.random.uniform(-1, 1, (GUESSES, 3)):
            x, y = box.centre
            guesses.append(
                Box.about(x + SHIFT * across * box.side, y + SHIFT * down * box.side, box.side * (1 + ZOOM * zoom))
            )
        return guesses

    def _crop(self, windows: Tensor, box: Box) -> Tensor:
        down, across = (
            lanczos(start - span.start, box.side, self._size, span.stop - span.start).to(self._device)
            for start, span in zip((box.top, box.left), self.window, strict=True)
        )
        return (down @ windows @ across.T).clamp(0, 1)
