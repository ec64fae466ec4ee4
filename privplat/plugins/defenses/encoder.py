import functools
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, PrivplatError, Target, hookimpl
from privplat.plugins.models.exported import Exported
from privplat.plugins.models.onnx import Onnx
from privplat.plugins.models.pretrained import Pretrained
from privplat.toolkit.batches import each, on_host
from privplat.toolkit.encoders import NAMED, USUAL, Convention, Numbers, OwnEncoder, trial_images
from privplat.toolkit.filters import resized
from privplat.toolkit.programs import Input, Program, described

BATCH = 16
USUAL_SIDE = 224
_WEIGHTS_ONLY = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".safetensors", ".h5")


def _word(value: Any) -> Any:
    return None if value is None else str(value).lower()


class Encoder(OwnEncoder):
    """Release the embeddings of your own model: a timm name, a torch.export file or an ONNX file."""

    name = "encoder"
    positional = "model"

    model: str
    size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """The side at which it sees images. By default its own. If it takes any: 224, or the study's if that is larger."""
    normalize: Annotated[Literal["none", "255", "imagenet", "half"] | None, BeforeValidator(_word)] = None
    """What a file takes: 0..1, 0..255, ImageNet's mean and std, or -1..1. By default 0..1, with the others tried."""
    mean: Numbers | None = None
    std: Numbers | None = None
    """One number or three, in the range that `normalize` sets and the order that `channels` sets."""
    channels: Annotated[Literal["rgb", "bgr"] | None, BeforeValidator(_word)] = None
    random: bool = False
    """Whether production is random too, or gives an image a vector that depends on its batch."""

    def check(self) -> None:
        if isinstance(self._source(), Pretrained) and (self._convention() != Convention() or self.random):
            raise InputError(f"{self.model} is a timm model, which normalises its own input and is not random")
        for name, numbers in (("mean", self.mean), ("std", self.std)):
            if numbers is not None and len(numbers) not in (1, 3):
                raise InputError(f"encoder: {name}={numbers} must be one number or three, such as 0.485/0.456/0.406")
            if numbers is not None and self.normalize in ("imagenet", "half"):
                raise InputError(f"encoder: normalize={self.normalize} has a {name} of its own. Give one or the other")
        if self.std and min(self.std) <= 0:
            raise InputError("encoder: std must be above 0")
        # Either slip would flatten or saturate every image, which looks private.
        if self.normalize != "255" and max([*(self.mean or ()), *(self.std or ()), 0]) > 2:
            raise InputError("encoder: this mean or std is for pixels in 0..255, so add normalize=255")
        if self.normalize == "255" and self.std and max(self.std) < 1:
            raise InputError("encoder: with normalize=255, mean and std are in 0..255 too. For 0..1, leave it out")

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"encoder": self._source()}

    def input_size(self) -> int:
        source = self._source()
        if isinstance(source, Pretrained):
            return source.side
        takes = _input_of(source)
        if self.size is not None and self.size not in takes.sides:
            raise InputError(f"{self.model} takes images of {described(takes.sides)} px only")
        return self.size or takes.nearest_side(USUAL_SIDE)

    def vetted(self, size: int | None) -> Self:
        source, side = self._source(), self.input_size()
        if isinstance(source, Pretrained):
            return self
        takes = source.takes
        if self.size is None and (larger := takes.nearest_side(max(size or 0, side))) > side:
            return type(self)(**self.parameters | {"size": larger}).vetted(size)
        if takes.integers and (self.mean or self.std or self.normalize in ("imagenet", "half")):
            raise InputError(f"{self.model} takes whole numbers in 0..255, which cannot be normalised")
        trial = self.fresh(self.context)
        trial.models = {"encoder": source}
        try:
            trial.require_auditable(trial_images(side), source.repeats())
        except PrivplatError:
            raise
        except Exception as error:
            advice = ". If it needs another size, give size=" if len(takes.sides) > 1 else ""
            raise InputError(f"{self.model} fails on images of {side} px: {str(error).strip()[:400]}{advice}") from None
        return self

    def introduced(self, size: int) -> str | None:
        source = self._source()
        if isinstance(source, Pretrained):
            return None
        takes = _input_of(source)
        guesses = {
            f"at {size} px (size=)": self.size is None and len(takes.sides) > 1,
            "as RGB (channels=)": self.channels is None and bool(self.untried()),
            "in 0..1 (normalize=)": not takes.integers and bool(self.untried()),
        }
        made = ", ".join(guess for guess, applies in guesses.items() if applies)
        return f"{self.model} gets its images {made}. Set those options if production differs" if made else None

    @torch.no_grad()
    def release(self, images: Tensor) -> Tensor:
        return each(self.encode, images, size=BATCH if on_host(images.device) else 8 * BATCH)

    def public(self) -> Mapping[str, Any]:
        """Attackers hold their images at the study's size."""
        side = self.input_size()
        return {"encoder": lambda images: self.encode(resized(images, side))}

    def outputs(self, images: Tensor, convention: Convention | None = None) -> Tensor:
        model: Any = self.models["encoder"]
        if isinstance(model, Pretrained):
            return model.apply(resized(images, model.side)).flatten(1)
        convention = convention or self._convention()
        convention = replace(convention, top=1) if model.takes.integers else convention
        images = resized(images, self.size or model.takes.nearest_side(images.shape[-1]))
        return model.outputs(convention(images)).reshape(images.shape[0], -1)

    def doubts(self, data: Examples) -> Sequence[str]:
        return () if isinstance(self.models["encoder"], Pretrained) else super().doubts(data)

    def meant_random(self) -> bool:
        return self.random

    def untried(self) -> Mapping[str, Convention]:
        source = self._source()
        if isinstance(source, Pretrained) or self.normalize or self.mean or self.std:
            return {}
        usual = {name: one for name, one in USUAL.items() if not (self.channels and one.bgr)}
        if self.channels == "bgr":
            usual = {name: one.flipped() for name, one in usual.items()}
            tried = [self._convention(), *usual.values()]
            usual |= {name: one for name, one in USUAL.items() if one.bgr and one not in tried}
        integers = _input_of(source).integers
        return {name: one for name, one in usual.items() if not (integers and "normalize" in name)}

    def how_to_allow_randomness(self) -> str:
        return "add random=true"

    def how_to_choose(self) -> str:
        return "Add the option that matches production, or normalize=none if 0..1 is right"

    def _convention(self) -> Convention:
        named = NAMED[self.normalize or "none"]
        named = named.flipped() if self.channels == "bgr" else named
        return replace(named, mean=self.mean or named.mean, std=self.std or named.std)

    def _source(self) -> Pretrained | Program:
        path = Path(os.path.expanduser(self.model))  # noqa: PTH111
        suffix = path.suffix.lower()
        if not path.is_file():
            if len(path.parts) > 1 + self.model.startswith("timm/") or suffix in (".onnx", ".pt2", *_WEIGHTS_ONLY):
                raise InputError(f"the model file {path} does not exist")
            return Pretrained(backbone=self.model.removeprefix("timm/"), size=self.size)
        if suffix == ".onnx":
            return Onnx(file=path)
        return Exported(file=path)


def _input_of(program: Program) -> Input:
    """Planning asks often, and a file is slow to open."""
    status = program.file.stat()
    return _remembered(type(program), program.file.resolve(), status.st_size, status.st_ctime_ns)


@functools.lru_cache(16)
def _remembered(kind: type[Program], file: Path, *version: int) -> Input:
    return kind(file=file).takes


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Encoder]
