"""Feeding images to a saved program, whose shapes were fixed when it was exported."""

from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from privplat.core.encoders.determinism import REPEATS
from privplat.core.interface.classes import Model
from privplat.errors import InputError
from privplat.toolkit.filters import resized

ANY = range(1, 2**31)
LARGEST_SIDE = 4096
DRAWING = ("Random", "Bernoulli", "Multinomial")
"""How the names of ONNX's random operators start."""
ONNX_FILE = "privplat::File"
"""The operator that stands for an ONNX file while a chain is traced. The export puts the file's graph in its place."""


@dataclass(frozen=True)
class Input:
    """The sizes that a program takes, in rising order."""

    batches: range
    sides: Sequence[int]
    channels_last: bool
    integers: bool
    """Whether it takes whole numbers, which are then 0..255."""

    @classmethod
    def of(cls, shapes: Sequence[Sequence[range]], integers: bool, file: Path) -> "Input":
        if len(shapes) == 1 and len(shape := shapes[0]) == 4:
            last = shape[3] == exactly(3) != shape[1]
            channels, height, width = (shape[3], *shape[1:3]) if last else shape[1:]
            if 3 in channels and (sides := [side for side in height[:LARGEST_SIDE] if side in width]):
                return cls(shape[0], sides, last, integers)
        shown = " and ".join(f"[{', '.join(map(described, shape))}]" for shape in shapes)
        raise InputError(f"{file} must take one batch of square RGB images, but takes {shown or 'nothing'}")

    def nearest_side(self, wanted: int) -> int:
        """The next larger where there is one, so that no detail is lost."""
        return _at_least(self.sides, wanted)

    def in_batches(self, run: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            if len(self.batches) == 1:
                raise InputError(
                    f"its model takes batches of {self.batches[0]} only. Export that with a free batch size"
                )
            return run(self._laid_out(images))
        outputs = []
        for part in images.split(min(self.batches[-1], len(images))):
            # A program exported with a free batch size often refuses a batch of one.
            padding = _at_least(self.batches, max(2, len(part))) - len(part)
            full = torch.cat([part, part[:1].expand(padding, -1, -1, -1)])
            outputs.append(run(self._laid_out(full))[: len(part)])
        return torch.cat(outputs)

    def _laid_out(self, images: Tensor) -> Tensor:
        images = (images * 255).round() if self.integers else images
        return (images.permute(0, 2, 3, 1) if self.channels_last else images).contiguous()


class Program(Model):
    """A network in a file."""

    positional = "file"

    file: Path

    @property
    @abstractmethod
    def takes(self) -> Input: ...

    @abstractmethod
    def run(self, batch: Tensor) -> Sequence[Tensor]:
        """Its outputs for a batch that it takes."""

    def repeats(self) -> int:
        """How often to run it again in search of randomness, if it draws from no generator that Python can see."""
        return REPEATS

    def outputs(self, images: Tensor) -> Tensor:
        """For images of a side that it takes."""
        return self.takes.in_batches(lambda batch: joined(self.run(batch), batch.shape[0]), images)

    def apply(self, images: Tensor) -> Tensor:
        return self.outputs(resized(images, self.takes.nearest_side(images.shape[-1]))).float()


def root_cause(error: BaseException) -> BaseException:
    """PyTorch's exporters and loaders wrap it in errors that say little."""
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def exactly(size: int) -> range:
    return range(size, size + 1)


def described(sizes: Sequence[int]) -> str:
    if len(sizes) == 1:
        return str(sizes[0])
    step = f" in steps of {sizes[1] - sizes[0]}" if sizes[1] - sizes[0] > 1 else ""
    if sizes[-1] >= LARGEST_SIDE:
        return ("any" if sizes[0] <= 2 else f"{sizes[0]} or more") + step
    return f"{sizes[0]} to {sizes[-1]}{step}"


def joined(outputs: Sequence[Tensor], count: int) -> Tensor:
    """All that a program gives for each image: leaving an output out could leave out a leak."""
    outputs = [torch.view_as_real(output) if output.is_complex() else output for output in outputs]
    # In float64 if float32 could lose bits, so that the caller can tell whether it does.
    wide = any(output.dtype != torch.float32 and output.itemsize >= 4 for output in outputs)
    rows = [output.to(torch.float64 if wide else torch.float32) for output in outputs]
    rows = [row[None] if count == 1 and row.shape[:1] != (1,) else row for row in rows]
    if not rows or any(row.shape[:1] != (count,) for row in rows):
        shapes = [list(row.shape) for row in rows]
        raise InputError(f"each output of the model needs a row for each of {count} images, but it gives {shapes}")
    return rows[0] if len(rows) == 1 else torch.cat([row.reshape(count, -1) for row in rows], dim=1)


def _at_least(sizes: Sequence[int], wanted: int) -> int:
    return sizes[min(bisect_left(sizes, wanted), len(sizes) - 1)]
