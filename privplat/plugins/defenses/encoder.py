import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from privplat import Defense, InputError, Model, Target, hookimpl
from privplat.plugins.models.exported import Exported
from privplat.plugins.models.onnx import Onnx
from privplat.plugins.models.pretrained import Pretrained
from privplat.toolkit.batches import each, on_host
from privplat.toolkit.filters import resized

BATCH = 16
NORMALISATIONS = {"imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)), "half": ((0.5,) * 3, (0.5,) * 3)}
_WEIGHTS_ONLY = (".pt", ".pth", ".ckpt", ".bin", ".pkl", ".safetensors", ".h5")


class Encoder(Defense):
    """Release the embeddings of your own model: a timm name, a torch.export file or an ONNX file."""

    name = "encoder"
    positional = "model"
    trained_elsewhere = True

    model: str
    size: Annotated[int, Field(ge=16, le=1024)] | None = None
    """The side at which it sees images. By default its own, or the study's if it takes any."""
    normalize: Literal["none", "imagenet", "half"] = "none"
    """For a file that does not take images in 0..1."""

    def check(self) -> None:
        source = self._source()
        if isinstance(source, Pretrained) and self.normalize != "none":
            raise InputError(f"{self.model} is a timm model, which normalises its own input")

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"encoder": self._source()}

    def input_size(self) -> int | None:
        own = self._source().side
        if own is not None and self.size not in (None, own):
            raise InputError(f"{self.model} takes images of {own} px only")
        return own or self.size

    @torch.no_grad()
    def release(self, images: Tensor) -> Tensor:
        return each(self._encode, images, size=BATCH if on_host(images.device) else 8 * BATCH)

    def public(self) -> Mapping[str, Any]:
        """Whoever holds the embeddings is assumed to hold the model too."""
        return {"encoder": self._encode}

    def _encode(self, images: Tensor) -> Tensor:
        if self._side is not None:
            images = resized(images, self._side)
        if self.normalize != "none":
            mean, deviation = images.new_tensor(NORMALISATIONS[self.normalize])[..., None, None]
            images = (images - mean) / deviation
        return self.models["encoder"].apply(images).reshape(len(images), -1)

    @property
    def _side(self) -> int | None:
        loaded: Any = self.models["encoder"]
        return loaded.side or self.size

    def _source(self) -> Any:
        path = Path(os.path.expanduser(self.model))  # noqa: PTH111
        suffix = path.suffix.lower()
        if not path.is_file():
            if len(path.parts) > 1 + self.model.startswith("timm/") or suffix in (".onnx", ".pt2", *_WEIGHTS_ONLY):
                raise InputError(f"the model file {path} does not exist")
            return Pretrained(backbone=self.model.removeprefix("timm/"), size=self.size)
        if suffix == ".onnx":
            return Onnx(file=path)
        return Exported(file=path)


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Encoder]
