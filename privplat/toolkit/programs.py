"""Feeding images to a saved program, whose shapes were fixed when it was exported."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from privplat.errors import InputError
from privplat.toolkit.filters import resized


@dataclass(frozen=True)
class Input:
    """None stands for a size that is free."""

    batch: int | None
    side: int | None
    channels_last: bool

    @classmethod
    def of(cls, shapes: Sequence[Sequence[int | None]], file: Path) -> "Input":
        if len(shapes) == 1 and len(shape := shapes[0]) == 4:
            last = shape[3] == 3 and shape[1] != 3
            channels, height, width = (shape[3], *shape[1:3]) if last else shape[1:]
            if channels in (3, None) and height == width:
                return cls(shape[0], height, last)
        shown = " and ".join(str([n or "any" for n in shape]) for shape in shapes)
        raise InputError(f"{file} must take one batch of square RGB images, but takes {shown or 'nothing'}")

    def in_batches(self, run: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        if self.side is not None and images.shape[-1] != self.side:
            images = resized(images, self.side)
        outputs = []
        for part in images.split(self.batch or len(images)):
            # A program exported with a free batch size often refuses a batch of one.
            padding = (self.batch or max(2, len(part))) - len(part)
            full = torch.cat([part, part[:1].expand(padding, -1, -1, -1)])
            outputs.append(run((full.permute(0, 2, 3, 1) if self.channels_last else full).contiguous())[: len(part)])
        return torch.cat(outputs)


def joined(outputs: Sequence[Tensor], count: int) -> Tensor:
    """All that a program gives for each image: leaving an output out could leave out a leak."""
    rows = [output.float()[None] if count == 1 and output.shape[:1] != (1,) else output.float() for output in outputs]
    if not rows or any(row.shape[:1] != (count,) for row in rows):
        shapes = [list(row.shape) for row in rows]
        raise InputError(f"each output of the model needs a row for each of {count} images, but it gives {shapes}")
    return rows[0] if len(rows) == 1 else torch.cat([row.reshape(count, -1) for row in rows], dim=1)
