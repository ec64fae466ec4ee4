import functools
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from privplat import InputError, Model, hookimpl


class Exported(Model):
    """A program saved by torch.export, for images in 0..1 and any batch size. It is trusted code, like a plugin."""

    name = "exported"
    positional = "file"

    file: Path

    @functools.cached_property
    def _program(self) -> nn.Module:
        if not self.file.is_file():
            raise InputError(f"the exported program {self.file} does not exist")
        try:
            program = torch.export.load(self.file)
        except Exception:
            raise InputError(f"{self.file} is not a program saved by torch.export.save") from None
        return move_to_device_pass(program, self.context.device).module().requires_grad_(False)

    def apply(self, images: Tensor) -> Tensor:
        # A program exported with a variable batch size often refuses a batch of one.
        return self._program(images) if len(images) > 1 else self._program(images.repeat(2, 1, 1, 1))[:1]


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Exported]
