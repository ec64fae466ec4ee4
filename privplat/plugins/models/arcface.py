"""An ArcFace-style face recogniser, from an ONNX file."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from privplat import InputError, Model, hookimpl
from privplat.plugins.models.onnx import Onnx
from privplat.toolkit.alignment import SIDE
from privplat.toolkit.files import Unavailable, downloads, from_hub
from privplat.toolkit.filters import resized

REPOSITORY, FILE = "fal/AuraFace-v1", "glintr100.onnx"
OWN_FILE = "arcface.onnx"


class Feed(NamedTuple):
    """How a network wants its pixels: what black and white become, and in which order the channels come."""

    black: float
    white: float
    bgr: bool


FEEDS = [Feed(black, white, bgr) for black, white in ((-1, 1), (0, 255), (0, 1)) for bgr in (False, True)]
"""The first is InsightFace's. SFace and models from MXNet scale 0..255 themselves."""


class ArcFace(Model):
    """An ONNX recogniser's embedding of an aligned face. With no `file`, AuraFace's from the Hugging Face Hub."""

    name = "arcface"
    positional = "file"

    file: Path | None = None

    def check(self) -> None:
        if self.file and not self.file.is_file():
            raise InputError(f"arcface: the file {self.file} does not exist")

    def depends_on(self) -> Sequence[Path]:
        return [file, *Onnx(file=file).depends_on()] if (file := self._own_file()) else []

    @functools.cached_property
    def program(self) -> Onnx:
        try:
            return Onnx(file=self._own_file() or from_hub(REPOSITORY, FILE))
        except Unavailable as error:
            raise Unavailable(f"{error}. Save any ArcFace-style ONNX file as {downloads() / OWN_FILE}") from None

    @property
    def side(self) -> int:
        return self.program.takes.nearest_side(SIDE)

    @property
    def feeds(self) -> list[Feed]:
        """Those that it may want. A program of whole numbers is given 0..1 as 0..255."""
        return FEEDS[-2:] if self.program.takes.integers else FEEDS

    def apply(self, images: Tensor, feed: Feed | None = None) -> Tensor:
        black, white, bgr = feed or self.feeds[0]
        faces = resized(images.flip(1) if bgr else images, self.side)
        # Half precision can overflow on the wrong feed.
        return self.program.outputs(black + (white - black) * faces).float().flatten(1).nan_to_num(0, 0, 0)

    def _own_file(self) -> Path | None:
        placed = downloads() / OWN_FILE
        return self.file or (placed if placed.is_file() else None)


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [ArcFace]
