"""The classes that a saved state may name. A saved defense is untrusted, so this is all that it can reach."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib import import_module
from types import CodeType, FunctionType, ModuleType
from typing import Any

from torch import fx, nn

from privplat.errors import is_own_code

# Not all of torch: some modules of fx, jit and package run text that their attributes hold.
_LIBRARIES = re.compile(
    r"(torch\.nn\.modules|torchvision\.(models|ops|transforms\.v2|transforms)|timm\.(layers|models))\."
)
_PLACE = re.compile(r"^(privplat_folder_\w+|__main__|__mp_main__)")


def name_of(cls: type) -> list[str]:
    """Less the part that says where the file lay, since a plugin may move."""
    return [_PLACE.sub("", cls.__module__), cls.__qualname__]


class KnownClasses:
    """The layers of torch, torchvision and timm, and the classes of a plugin's own code."""

    def __init__(self, plugin: type) -> None:
        self._plugin = plugin

    def find(self, module: str, name: str) -> type | None:
        if library := _LIBRARIES.match(module):
            import_module(library[1])
            cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
            sound = isinstance(cls, type) and name_of(cls) == [module, name] and not issubclass(cls, fx.GraphModule)
            return cls if sound else None
        found = [cls for cls in self._own if cls.__qualname__ == name]
        found = [cls for cls in found if name_of(cls)[0] == module] or found
        return found[0] if len(found) == 1 else None

    @cached_property
    def _own(self) -> list[type]:
        """Found by following the names that its code uses. On a worker, a notebook's classes are in no module."""
        packages = {base.__module__.partition(".")[0] for base in self._plugin.__mro__} - sys.stdlib_module_names
        seen: dict[int, Any] = {}
        pending: list[Any] = [self._plugin]
        while pending:
            if id(thing := pending.pop()) not in seen:
                seen[id(thing)] = thing
                pending += _used_by(thing, packages)
        return [one for one in seen.values() if isinstance(one, type) and is_own_code(_home(one), packages)]


def _home(cls: type) -> dict[str, Any]:
    return getattr(sys.modules.get(cls.__module__), "__dict__", {"__name__": cls.__module__})


def _used_by(thing: Any, packages: set[str]) -> Iterator[Any]:
    if isinstance(thing, type) and is_own_code(_home(thing), packages):
        yield from (*thing.__bases__, *vars(thing).values())
    elif isinstance(thing, ModuleType) and is_own_code(vars(thing), packages):
        yield from vars(thing).values()
    elif isinstance(thing, FunctionType):
        for cell in thing.__closure__ or ():  # A decorator keeps its function there.
            with suppress(ValueError):
                yield cell.cell_contents
        if is_own_code(thing.__globals__, packages):
            yield from (thing.__defaults__, *map(thing.__globals__.get, _names(thing.__code__)))
    elif isinstance(thing, staticmethod | classmethod):
        yield thing.__func__
    elif isinstance(thing, nn.Module):
        yield from map(type, thing.modules())
    elif isinstance(thing, dict | list | tuple):
        yield from filter(callable, thing.values() if isinstance(thing, dict) else thing)


def _names(code: CodeType) -> list[str]:
    return [
        *code.co_names,
        *(name for inner in code.co_consts if isinstance(inner, CodeType) for name in _names(inner)),
    ]
