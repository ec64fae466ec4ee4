"""Turns a defense that releases vectors into a torch.export or ONNX program, and checks that against the defense."""

import io
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from privplat.core.interface.context import Context, seeded
from privplat.core.interface.data import Release
from privplat.core.steps.defense import LoadedChain
from privplat.errors import InputError, describe
from privplat.protecting import onnx_graphs
from privplat.protecting.randomness import Draws, foreign_noise
from privplat.protecting.saved_defense import SUFFIX, Fitted
from privplat.toolkit.programs import root_cause

ROWS, TOLERANCE = 9, 1e-3
_CPU = torch.device("cpu")

Written = tuple[bytes, Tensor]
"""A file, and what it gives for the trial rows with the defense's own noise."""


def as_bytes(defense: Fitted, suffix: str) -> bytes:
    """Only what the release needs goes in: an autoencoder's decoder, which would undo it, stays behind."""
    if defense.origin.size is None and defense.origin.width is None:
        raise InputError("a program takes one size of image: give --size")
    inputs = defense.trial_inputs(ROWS)
    chain, expected, draws = _rehearsed(defense, inputs, 1)
    if expected.ndim != 2:
        raise InputError(f"{defense.label} releases images. Save it as {SUFFIX}, for `privplat apply` or `protect`")
    source = foreign_noise(chain, inputs)
    # Noise that is drawn once, when it loads or first releases, shows only in another instance.
    if source or not torch.equal(expected, _rehearsed(defense, inputs, 2)[1]):
        how = f"it draws from {source}" if source else "two loads of it release differently"
        raise InputError(
            f"{defense.label} is random ({how}), and a program would repeat one draw. Take its noise from "
            f"context.noise, or save it as {SUFFIX}"
        )

    class Program(nn.Module):
        def forward(self, inputs: Tensor) -> Tensor:
            return _traceable_release(chain, inputs)

    try:
        with torch.no_grad(), _quiet():
            program = torch.export.export(Program(), (inputs[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
            data, reached = WRITERS[suffix](program, inputs, draws)
    except Exception as error:
        cause = root_cause(error)
        raise InputError(f"{defense.label} cannot be traced for {suffix}: {describe(cause).splitlines()[0]}") from None
    limit = TOLERANCE * expected.abs().max().item()
    if reached.shape != expected.shape or not torch.allclose(reached, expected, rtol=0, atol=limit):
        raise InputError(f"the exported program of {defense.label} gives other vectors than the defense does")
    return data


def _rehearsed(defense: Fitted, inputs: Tensor, seed: int) -> tuple[LoadedChain, Tensor, list[Tensor]]:
    """A load of it with this seed, and then its release and its draws with the seed 0."""
    with seeded(seed, _CPU):
        chain = defense.live(Context(seed, exported=True))
        chain.release(inputs[:2])
    with seeded(0, _CPU), Draws() as draws:
        return chain, chain.release(inputs)[0], draws.values


def _traceable_release(chain: LoadedChain, values: Tensor) -> Tensor:
    """`LoadedChain.release` in tensors alone. A defense's public encoder may be something else."""
    for defense, models in zip(chain.defenses, chain.features, strict=True):
        features = {name: model.apply(values.clone()).float() for name, model in models.items()}
        if isinstance(released := defense.release(values.clone(), **features), Release):
            raise InputError(f"{defense.label} can fail on an image, and a program could not say so")
        values = released.float() if released.ndim == 2 else (released.float().clamp(0, 1) * 255).round() / 255
    return values


def _torch(program: Any, inputs: Tensor, draws: list[Tensor]) -> Written:
    for node in program.graph.nodes:
        if getattr(node.target, "namespace", None) == "onnx_symbolic":
            raise InputError("it holds an ONNX model, so give a name that ends in .onnx")
        node.meta.pop("stack_trace", None)  # It holds this machine's paths.
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    module = torch.export.load(file).module()
    with seeded(0, _CPU), Draws() as again:
        reached = module(inputs)
    _require_own_noise(len(again.values), draws)
    return file.getvalue(), reached


def _onnx(program: Any, inputs: Tensor, draws: list[Tensor]) -> Written:
    import onnxruntime

    exported: Any = torch.onnx.export(program, input_names=["inputs"], output_names=["embeddings"], verbose=False)
    model, feeds = onnx_graphs.with_files(exported.model_proto), {"inputs": inputs.numpy()}
    _require_own_noise(len(onnx_graphs.random_nodes(model)), draws)
    if draws:
        feeds["noise"] = onnx_graphs.take_noise(model, draws).numpy()
    for part in (model.graph, *model.graph.node, *model.graph.input, *model.graph.output, *model.graph.initializer):
        del part.metadata_props[:]  # They hold this machine's paths.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(data := model.SerializeToString(), options, ["CPUExecutionProvider"])
    return data, torch.from_numpy(np.asarray(session.run(None, feeds)[0]))


def _require_own_noise(count: int, draws: list[Tensor]) -> None:
    """Faint noise could be lost with no change in the trial's outputs."""
    if count != len(draws):
        raise InputError(f"the defense draws noise {len(draws)} times, and the program would {count} times")
    if any(drawn.shape[:1] != (ROWS,) for drawn in draws):
        raise InputError("it draws noise that the rows of a batch would share")


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn of their own insides, and print the graph when they fail."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


WRITERS: dict[str, Callable[[Any, Tensor, list[Tensor]], Written]] = {".pt2": _torch, ".onnx": _onnx}
