"""Writes networks, and the containers around them, as a JSON tree and one array of bytes.

A network is rebuilt by giving a blank instance of each layer's class its attributes, so no constructor runs.
"""

import argparse
import re
import weakref
from collections import OrderedDict
from enum import Enum
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from privplat.core.interface.own_classes import KnownClasses, name_of
from privplat.core.interface.sources import Array
from privplat.errors import ContractError, InputError

_ACTIVATIONS = (
    "celu elu gelu glu hardsigmoid hardswish hardtanh leaky_relu log_softmax logsigmoid mish normalize relu relu6 "
    "relu_ selu sigmoid silu sin softmax softplus softsign tanh"
)
CONSTANTS: dict[str, Any] = {str(one): one for one in vars(torch).values() if isinstance(one, torch.dtype)} | {
    f"{home.__name__}.{name}": vars(home)[name]
    for home in (torch, nn.functional)
    for name in _ACTIVATIONS.split()
    if name in vars(home)
}
_CONSTANT_NAMES = {id(value): name for name, value in CONSTANTS.items()}
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset, torch.Size)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict)}
_NAMESPACES = {kind.__name__: kind for kind in (SimpleNamespace, argparse.Namespace)}
_EMPTY_AT_FIRST = {name for name, value in vars(nn.Module()).items() if isinstance(value, dict | set)}
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


class UnsavedError(ContractError):
    """A plugin used an attribute that could not be saved."""


class Unsaved:
    """Stands for what could not be saved. Only using it is an error, so an optimiser that is left over does no harm."""

    _message: str

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsavedError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # As `copy` asks.
            raise AttributeError(name)
        self._refuse()

    __call__ = __getitem__ = __iter__ = __len__ = __bool__ = __eq__ = _refuse
    __hash__ = object.__hash__


class Writer:
    def __init__(self, plugin: type) -> None:
        self.data = bytearray()
        self._classes = KnownClasses(plugin)
        self._numbers: dict[int, int] = {}
        """Of the layers and tensors so far, so that tied ones stay tied."""
        self._in_eval: set[int] = set()

    def tree(self, value: Any, path: str) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if id(value) in self._numbers:
            return ["same", self._numbers[id(value)]]
        if id(value) in _CONSTANT_NAMES:
            return ["constant", _CONSTANT_NAMES[id(value)]]
        if kind in _SEQUENCES.values():
            return [kind.__name__, [self.tree(item, f"{path}[{n}]") for n, item in enumerate(value)]]
        if kind in _MAPPINGS.values():
            return [kind.__name__, [[self.tree(k, path), self.tree(v, f"{path}[{k!r}]")] for k, v in value.items()]]
        if kind in _NAMESPACES.values():
            return [kind.__name__, self._attributes(vars(value), path)]
        if kind in (Tensor, nn.Parameter) and value.layout == torch.strided and not value.is_quantized:
            self._numbers[id(value)] = len(self._numbers)
            flat = value.detach().cpu().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
            learns = value.requires_grad if kind is nn.Parameter else None
            return ["tensor", self._span(flat.view(torch.uint8).numpy()), str(value.dtype), list(value.shape), learns]
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcU":
            return ["array", self._span(value), value.dtype.str, list(value.shape)]
        if kind is torch.device:
            return ["device"]
        if kind is weakref.ref and isinstance(value(), Tensor):  # As recurrent layers keep.
            return ["weak", self.tree(value(), path)]
        if not isinstance(value, nn.Module | Enum):
            remedy = "Make it the forward() of an nn.Module class" if callable(value) else "Keep tensors in its place"
            return _unsaved(path, f"it is a {kind.__name__}. {remedy}")
        if self._classes.find(*name_of(kind)) is not kind:
            return _unsaved(
                path,
                f"its class {kind.__qualname__} is not a layer of torch.nn, torchvision or timm. If the class is your "
                "own, define or import it at the top level of the plugin's file, not inside a function",
            )
        if isinstance(value, Enum):
            return ["enum", name_of(kind), value.name]
        if any(vars(value)[name] for name in _HOOKS):
            return _unsaved(path, "it has hooks. Remove them at the end of fit()")
        self._numbers[id(value)] = len(self._numbers)
        if id(value) not in self._in_eval:  # Here, and from the top, since a class may do more than clear a flag.
            value.eval()
            self._in_eval.update(map(id, value.modules()))
        kept = {name: part for name, part in vars(value).items() if name not in _EMPTY_AT_FIRST or part}
        return ["module", name_of(kind), self._attributes(kept, path)]

    def _attributes(self, attributes: dict[str, Any], path: str) -> dict[str, Any]:
        return {name: self.tree(part, f"{path}.{name}") for name, part in attributes.items()}

    def _span(self, array: Any) -> list[int]:
        start = len(self.data)
        self.data += array.tobytes()
        return [start, len(self.data)]


def _unsaved(path: str, reason: str) -> list[str]:
    return ["unsaved", re.sub(r"\._(?:modules|parameters|buffers)\['(.*?)'\]", r".\1", path), reason]


class Reader:
    def __init__(self, plugin: type, data: Array, device: torch.device) -> None:
        self._classes, self._data, self._device = KnownClasses(plugin), data, device
        self._numbered: list[Any] = []

    def value(self, tree: Any) -> Any:
        match tree:
            case None | bool() | int() | float() | str():
                return tree
            case ["same", number]:
                return self._numbered[number]
            case ["constant", name]:
                return CONSTANTS[name]
            case [kind, items] if kind in _SEQUENCES:
                return _SEQUENCES[kind]([self.value(item) for item in items])
            case [kind, pairs] if kind in _MAPPINGS:
                return _MAPPINGS[kind]((self.value(key), self.value(item)) for key, item in pairs)
            case [kind, attributes] if kind in _NAMESPACES:
                return self._filled(_NAMESPACES[kind](), attributes)
            case ["tensor", [start, end], dtype, shape, learns]:
                raw = torch.from_numpy(np.array(self._data[start:end], np.uint8))
                tensor = raw.view(CONSTANTS[dtype]) if len(raw) else torch.empty(0, dtype=CONSTANTS[dtype])
                tensor = tensor.view(shape).to(self._device)
                self._numbered.append(tensor if learns is None else nn.Parameter(tensor, learns))
                return self._numbered[-1]
            case ["array", [start, end], dtype, shape]:
                return np.frombuffer(self._data[start:end].tobytes(), dtype).reshape(shape).copy()[()]
            case ["device"]:
                return self._device
            case ["weak", target]:
                return weakref.ref(self.value(target))
            case ["enum", name, member]:
                return self._class(name, Enum)[member]
            case ["module", name, attributes]:
                self._numbered.append(module := object.__new__(self._class(name, nn.Module)))
                vars(module).update(vars(nn.Module()))
                return self._filled(module, attributes)
            case ["unsaved", path, reason]:
                held = re.match(r"self\.\w+", path)[0]  # type: ignore[index]
                message = (
                    f"{path} could not be saved: {reason}. Or add a state() that returns tensors, such as "
                    f"{held}.state_dict(), and a load(state) that builds {held} again, on self.context.device, and "
                    "calls load_state_dict(state) and eval()"
                )
                # Python's own TypeErrors quote the class's name.
                return type(f"{path}, which could not be saved", (Unsaved,), {"_message": message})()
        raise ValueError("a part is of no known kind")

    def _filled(self, blank: Any, attributes: dict[str, Any]) -> Any:
        vars(blank).update({name: self.value(part) for name, part in attributes.items()})
        return blank

    def _class(self, name: list[str], base: type) -> Any:
        cls = self._classes.find(*name)
        if cls is None or not issubclass(cls, base):
            raise InputError(
                f"its saved state needs the class {'.'.join(name).lstrip('.')}, which is neither a layer of torch.nn, "
                "torchvision or timm, nor one that the plugin's own code uses. Use the code that it was saved with"
            )
        return cls
