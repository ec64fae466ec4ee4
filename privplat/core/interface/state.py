"""Saves what a plugin learned as arrays and JSON, never as a pickle, and loads it into a new instance."""

import copy
import json
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface import memory
from privplat.core.interface.context import Context
from privplat.core.interface.data import Examples
from privplat.core.interface.fittable import Fittable
from privplat.core.interface.structures import CONSTANTS, Reader, Writer
from privplat.errors import ContractError, InputError
from privplat.storage.artifacts import Artifact

F = TypeVar("F", bound=Fittable)

_BYTES = "(structures)"
"""One array holds the tensors of all networks, since each array that is read keeps a file open."""


def fit(plugin: Fittable, data: Examples) -> Artifact:
    before = copy.deepcopy(plugin.parameters)
    plugin.fit(data)
    for name, value in plugin.parameters.items():
        if type(value) is not type(before[name]) or value != before[name]:
            raise ContractError(
                f"fit() changed {name}, which is annotated and so is a parameter: the change would be lost. "
                "Remove the annotation, or start the name with an underscore"
            )
    return _pack(plugin.state(), Writer(type(plugin)))


def _pack(state: Mapping[str, Any], writer: Writer) -> Artifact:
    """A copy, which using the plugin leaves as it is."""
    artifact = Artifact({}, {"tensors": {}, "values": {}})
    for name, value in state.items():
        if isinstance(value, Tensor):
            artifact.meta["tensors"][name] = str(value.dtype).removeprefix("torch.")
            artifact.arrays[name] = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True).copy()
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            artifact.arrays[name] = np.array(value)
        elif _survives_json(value):
            artifact.meta["values"][name] = json.loads(json.dumps(value))
        else:
            artifact.meta.setdefault("structures", {})[name] = writer.tree(value, f"self.{name}")
    if "structures" in artifact.meta:
        artifact.arrays[_BYTES] = np.frombuffer(writer.data, np.uint8)
    return artifact


def restore(plugin: F, saved: Artifact | None, context: Context, **attributes: Any) -> F:
    """A new instance of `plugin`, with its saved state if it has one."""
    twin = plugin.fresh(context)
    vars(twin).update(attributes)
    if saved is not None:
        try:
            state = _unpack(saved, type(plugin), context.device)
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            if memory.ran_out(error):
                raise
            raise InputError(f"the saved state of {plugin.label} is damaged ({error!r})") from error
        twin.load(state)
    return twin


def _unpack(saved: Artifact, plugin: type, device: torch.device) -> dict[str, Any]:
    state, arrays = copy.deepcopy(saved.meta["values"]), dict(saved.arrays)
    if "structures" in saved.meta:
        reader = Reader(plugin, arrays.pop(_BYTES), device)
        state |= {name: reader.value(tree) for name, tree in saved.meta["structures"].items()}
    for name, array in arrays.items():
        state[name] = np.array(array)
        if dtype := saved.meta["tensors"].get(name):
            state[name] = torch.from_numpy(state[name]).to(device, CONSTANTS[f"torch.{dtype}"])
    return state


def _survives_json(value: Any) -> bool:
    """JSON would turn the keys of {1: 2} into text. A tuple coming back as a list does no harm."""
    try:
        return bool(json.loads(json.dumps(value)) == (list(value) if isinstance(value, tuple) else value))
    except (TypeError, ValueError):
        return False
