import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat import InputError, Model, hookimpl
from privplat.toolkit.encoders import MOST_REPEATS
from privplat.toolkit.programs import ANY, DRAWING, ONNX_FILE, Input, Program, exactly

_TYPES: dict[str, Any] = {"float": np.float32, "float16": np.float16, "double": np.float64}
_TYPES |= {name: getattr(np, name) for name in ("uint8", "int32", "int64")}


class Onnx(Program):
    """An ONNX model of one RGB image input, run on the CPU. Several outputs are joined into one vector."""

    name = "onnx"

    def depends_on(self) -> Sequence[Path]:
        """PyTorch's exporter puts the weights in a second file."""
        return [self.file.parent / name for name in _weight_files(self.file, self.file.stat().st_ctime_ns)]

    @functools.cached_property
    def takes(self) -> Input:
        inputs = self._session.get_inputs()
        shapes = [[exactly(n) if isinstance(n, int) and n > 0 else ANY for n in one.shape] for one in inputs]
        return Input.of(shapes, any("int" in one.type for one in inputs), self.file)

    def run(self, batch: Tensor) -> Sequence[Tensor]:
        (entry,) = self._session.get_inputs()
        if (kind := _TYPES.get(entry.type.removeprefix("tensor(").removesuffix(")"))) is None:
            raise InputError(f"{self.file} takes {entry.type}, but images can be given only as {', '.join(_TYPES)}")
        if torch.compiler.is_exporting():
            return self._placeholder(batch, entry.name, kind)
        outputs = self._session.run(None, {entry.name: batch.detach().cpu().numpy().astype(kind, order="C")})
        return [torch.as_tensor(output).to(batch.device) for output in outputs]

    def _placeholder(self, batch: Tensor, name: str, kind: Any) -> Sequence[Tensor]:
        outputs = self._session.run(None, {name: np.zeros((self.takes.batches[0], *batch.shape[1:]), kind)})
        return torch.onnx.ops.symbolic_multi_out(
            ONNX_FILE,
            [batch.to(getattr(torch, np.dtype(kind).name))],
            {"file": str(self.file)},
            dtypes=[getattr(torch, one.dtype.name) for one in outputs],
            shapes=[[batch.shape[0], *one.shape[1:]] for one in outputs],
            version=1,
        )

    def repeats(self) -> int:
        """The runtime hides its draws. An operator that can draw is a reason to try longer, and no proof."""
        nodes = _nodes(_structure(self.file))
        draws = any(one.op_type.startswith(DRAWING) or (one.op_type == "Dropout" and one.input[2:]) for one in nodes)
        return MOST_REPEATS if draws else super().repeats()

    @functools.cached_property
    def _session(self) -> Any:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        # Otherwise every session of a process repeats the same noise.
        onnxruntime.set_seed(int(torch.randint(2**31, ())))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        try:
            return onnxruntime.InferenceSession(self.file, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"{self.file} is not an ONNX model that can be run: {error}") from None


def _structure(file: Path) -> Any:
    import onnx

    return onnx.load(file, load_external_data=False)


def _nodes(model: Any) -> Iterator[Any]:
    graphs = [model.graph, *model.functions]
    while graphs:
        for node in graphs.pop().node:
            graphs += [attribute.g for attribute in node.attribute]
            yield node


@functools.lru_cache(16)
def _weight_files(file: Path, version: int) -> list[str]:
    try:
        graph = _structure(file).graph
    except Exception:  # Running it gives the message.
        return []
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Onnx]
