import functools
import io
import json
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass
from torch.utils._pytree import tree_leaves

from privplat import InputError, Model, hookimpl
from privplat.toolkit.programs import ANY, Input, Program, exactly, root_cause

_CPU = {"type": "cpu", "index": None}


class Exported(Program):
    """A program saved by torch.export, for images in 0..1. It is trusted code, like a plugin."""

    name = "exported"

    @property
    def takes(self) -> Input:
        return self._loaded[1]

    def run(self, batch: Tensor) -> Sequence[Tensor]:
        module, _, dtype = self._loaded
        return [leaf for leaf in tree_leaves(module(batch.to(dtype))) if isinstance(leaf, Tensor)]

    @functools.cached_property
    def _loaded(self) -> tuple[nn.Module, Input, torch.dtype]:
        program = _load(self.file)
        inputs = [node.meta["val"] for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
        shapes = [[_sizes(n, program.range_constraints) for n in getattr(one, "shape", ())] for one in inputs]
        dtype = getattr(inputs[0], "dtype", torch.float32) if inputs else torch.float32
        takes = Input.of(shapes, not dtype.is_floating_point, self.file)
        if dtype in (torch.int8, torch.bool):
            raise InputError(f"{self.file} takes {dtype}, which cannot hold 0..255: export it with its own conversion")
        for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.detach_.default):
            node.target = torch.ops.aten.detach.default  # The other cannot be exported a second time.
        return move_to_device_pass(program, self.context.device).module().requires_grad_(False), takes, dtype


def _load(file: Path) -> torch.export.ExportedProgram:
    # torch.export.load calls this, and logs the cause of a failure where it should raise it.
    from torch.export.pt2_archive._package import load_pt2

    if not file.is_file():
        raise InputError(f"the exported program {file} does not exist")
    # A zip may stand at the end of any file, so a saved defense could otherwise hold a program and name itself.
    is_archive = zipfile.is_zipfile(file) and file.suffix.lower() != ".safetensors"
    names = zipfile.ZipFile(file).namelist() if is_archive else []
    if "serialized_exported_program.json" in names:
        raise InputError(f"{file} was exported by PyTorch 2.7 or older. Export it again with {torch.__version__}")
    # What torch.save wrote is a pickle, and is turned away before torch looks at it.
    if not any(name.endswith("archive_format") for name in names):
        raise InputError(f"{file} is not a program saved by torch.export.save")
    if not any(name.endswith("models/model.json") for name in names):
        raise InputError(f"{file} holds no graph, as after AOTInductor. Give what torch.export.save writes")
    try:
        return load_pt2(_for_the_cpu(file)).exported_programs["model"]
    except Exception as error:
        cause = root_cause(error)
        raise InputError(f"PyTorch {torch.__version__} cannot load {file}: {str(cause).strip()[:300]}") from None


def _for_the_cpu(file: Path) -> IO[bytes]:
    """A copy that names no other device. PyTorch would load each tensor onto the one that it was exported on."""

    def moved(entry: dict[str, Any]) -> dict[str, Any]:
        return _CPU if entry.keys() == _CPU.keys() else entry

    with zipfile.ZipFile(file) as archive, zipfile.ZipFile(copy := io.BytesIO(), "w") as out:
        for name in archive.namelist():
            data, part = archive.read(name), name.partition("/")[2]
            if part.startswith(("models/", "data/")) and part.endswith(".json"):
                data = json.dumps(json.loads(data, object_hook=moved)).encode()
            elif part.startswith("data/sample_inputs/") and data:
                torch.save(torch.load(io.BytesIO(data), "cpu", weights_only=True), saved := io.BytesIO())
                data = saved.getvalue()
            out.writestr(name, data)
    copy.seek(0)
    return copy


def _sizes(size: int | torch.SymInt, bounds: Mapping[Any, Any]) -> range:
    """A free size is a symbol with bounds, or a multiple of one plus a constant."""
    if isinstance(size, int):
        return exactly(size)
    formula = size.node.expr
    if not formula.free_symbols:
        return exactly(int(formula))
    (symbol,) = formula.free_symbols
    low, high = max(1, int(bounds[symbol].lower)), int(min(bounds[symbol].upper, ANY[-1]))
    first, second, last = (int(formula.subs(symbol, n)) for n in (low, low + 1, high))
    return range(first, last + 1, second - first)


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Exported]
