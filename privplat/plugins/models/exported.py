import functools
import zipfile
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves

from privplat import InputError, Model, hookimpl
from privplat.toolkit.programs import Input, joined


class Exported(Model):
    """A program saved by torch.export, for images in 0..1. It is trusted code, like a plugin."""

    name = "exported"
    positional = "file"

    file: Path

    @property
    def side(self) -> int | None:
        return self._loaded[1].side

    def apply(self, images: Tensor) -> Tensor:
        program, shape = self._loaded

        def run(batch: Tensor) -> Tensor:
            return joined([leaf for leaf in tree_leaves(program(batch)) if isinstance(leaf, Tensor)], len(batch))

        return shape.in_batches(run, images)

    @functools.cached_property
    def _loaded(self) -> tuple[nn.Module, Input]:
        if not self.file.is_file():
            raise InputError(f"the exported program {self.file} does not exist")
        try:
            # What torch.save wrote is a pickle, and is turned away before torch looks at it.
            with zipfile.ZipFile(self.file) as archive:
                if not any(name.endswith("archive_format") for name in archive.namelist()):
                    raise zipfile.BadZipFile
            with self.file.open("rb") as file:
                program = torch.export.load(file)
        except Exception:
            raise InputError(f"{self.file} is not a program saved by torch.export.save") from None
        if any(_training(node) for node in program.graph.nodes):
            raise InputError(f"{self.file} was exported in training mode. Call .eval() on the model, and export again")
        inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
        shapes = [
            [n if isinstance(n, int) else None for n in getattr(node.meta["val"], "shape", ())] for node in inputs
        ]
        module = move_to_device_pass(program, self.context.device).module().requires_grad_(False)
        return module, Input.of(shapes, self.file)


def _training(node: torch.fx.Node) -> bool:
    """Dropout or batch statistics would add noise that the deployed model lacks, and so look private."""
    name = str(node.target)
    if name.startswith(("aten.dropout", "aten.feature_dropout")):
        return bool(node.args[1] and node.args[2])
    return name.startswith("aten.batch_norm.") and bool(node.args[5])


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Exported]
