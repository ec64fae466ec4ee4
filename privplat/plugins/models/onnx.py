import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat import InputError, Model, hookimpl
from privplat.toolkit.programs import Input, joined

_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}


class Onnx(Model):
    """An ONNX model of one RGB image input, run on the CPU. Several outputs are joined into one vector."""

    name = "onnx"
    positional = "file"

    file: Path

    @property
    def side(self) -> int | None:
        return self._input.side

    def depends_on(self) -> Sequence[Path]:
        """PyTorch's exporter puts the weights in a second file."""
        return [self.file.parent / name for name in _weight_files(self.file, self.file.stat().st_ctime_ns)]

    def apply(self, images: Tensor) -> Tensor:
        return self._input.in_batches(self._run, images)

    def _run(self, images: Tensor) -> Tensor:
        (entry,) = self._session.get_inputs()
        pixels = images.detach().cpu().numpy()
        pixels = (pixels * 255).round().astype(np.uint8) if entry.type == "tensor(uint8)" else pixels
        outputs = self._session.run(None, {entry.name: pixels.astype(_TYPES.get(entry.type, pixels.dtype), order="C")})
        return joined([torch.as_tensor(output) for output in outputs], len(images)).to(images.device)

    @functools.cached_property
    def _input(self) -> Input:
        shapes = [
            [n if isinstance(n, int) and n > 0 else None for n in one.shape] for one in self._session.get_inputs()
        ]
        return Input.of(shapes, self.file)

    @functools.cached_property
    def _session(self) -> Any:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        try:
            return onnxruntime.InferenceSession(self.file, options, ["CPUExecutionProvider"])
        except Exception as error:
            raise InputError(f"{self.file} is not an ONNX model that can be run: {error}") from None


@functools.lru_cache(16)
def _weight_files(file: Path, version: int) -> list[str]:
    import onnx

    try:
        graph = onnx.load(file, load_external_data=False).graph
    except Exception:  # Running it gives the message.
        return []
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    return sorted({entry.value for tensor in tensors for entry in tensor.external_data if entry.key == "location"})


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Onnx]
