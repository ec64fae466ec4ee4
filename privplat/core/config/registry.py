"""Finds plugins through the hooks, and turns what users type into instances."""

import importlib.metadata
import importlib.util
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import pluggy

from privplat.core.config import catalog, spec
from privplat.core.config.catalog import Entry
from privplat.core.engine import source_code
from privplat.core.interface import hooks
from privplat.core.interface.classes import Attack, Dataset, Defense, Metric, Model, Stored
from privplat.core.interface.declarations import check_class
from privplat.core.interface.in_memory import InMemory
from privplat.core.interface.plugin import Plugin
from privplat.errors import ContractError, InputError, describe, unknown

P = TypeVar("P", bound=Plugin)

KINDS: dict[str, tuple[type[Plugin], ...]] = {
    "defense": (Defense, Stored),
    "attack": (Attack,),
    "metric": (Metric,),
    "dataset": (Dataset,),
    "model": (Model,),
}
_READERS = {
    ("dataset", False): ("folder", "path"),
    ("defense", False): ("embeddings", "file"),
    ("defense", True): ("copies", "folder"),
}
"""The plugin and the parameter that take data in memory, by its kind and whether it is a release of images."""


class Registry:
    """The plugins of the `privplat` entry-point group and of some folders. Broken ones are listed in `problems`.

    A module that the catalog describes is imported only when one of its classes is needed.
    """

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        source_code.look_again()
        self.problems: list[str] = []
        self.loaded: dict[type[Plugin], Entry] = {}
        self.folders = [_existing(folder) for folder in folders]
        self.modules: dict[str, Path] = {}
        """Those made of the folders' files, by name."""
        self._waiting: dict[str, Callable[[], object]] = {}
        self._entries: dict[str, list[Entry]] = {}
        self._manager = pluggy.PluginManager("privplat")
        self._manager.add_hookspecs(hooks)
        for point in sorted(importlib.metadata.entry_points(group="privplat"), key=lambda point: point.value):
            if point.value in catalog.built_in():
                self._waiting[point.value], self._entries[point.value] = point.load, catalog.built_in()[point.value]
            else:
                self._register(point.value, point.load)
        for folder in self.folders:
            for path in _plugin_files(folder):
                name = "privplat_folder_" + re.sub(r"\W", "_", str(path))  # So that it shadows no other module.
                self.modules[name] = path
                self._register(str(path), partial(execute, path, name))

    @contextmanager
    def _guard(self, origin: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.problems.append(f"plugin {origin} could not be loaded: {describe(error)}")

    def _register(self, origin: str, load: Callable[[], object]) -> None:
        if self._manager.has_plugin(origin):
            return
        self._entries[origin] = []
        with self._guard(origin):
            module = load()
            self._manager.register(module, origin)
            for caller in self._manager.get_hookcallers(module) or []:
                if not caller.has_spec():
                    raise unknown("hook", caller.name, [f"privplat_{kind}s" for kind in KINDS])
        for kind in KINDS:
            for hook in getattr(self._manager.hook, f"privplat_{kind}s").get_hookimpls():
                if hook.plugin_name == origin:
                    self._collect(hook, kind)

    def _collect(self, hook: pluggy.HookImpl, kind: str) -> None:
        base, origin = KINDS[kind], hook.plugin_name
        with self._guard(origin):
            classes = hook.function() or []
            if not isinstance(classes, list | tuple):
                raise ContractError(f"its hook must return a list of {base[0].__name__} classes")
            for cls in classes:
                with self._guard(origin):
                    if not (inspect.isclass(cls) and issubclass(cls, base)):
                        raise ContractError(f"{cls!r} is not a subclass of {base[0].__name__}")
                    check_class(cls)
                    if cls not in self.loaded and cls.__module__ not in self._waiting:
                        self.loaded[cls] = Entry.of(cls, kind, origin)
                        self._entries[origin].append(self.loaded[cls])

    def entries(self, kind: str) -> list[Entry]:
        found = [one for entries in self._entries.values() for one in entries if one.kind == kind]
        return sorted(found, key=lambda one: one.name)

    def classes(self, kind: str) -> list[type[Plugin]]:
        return self.load(self.entries(kind))

    def load(self, entries: Sequence[Entry]) -> list[type[Plugin]]:
        """Without those whose module is broken."""
        for origin in (one.origin for one in entries if one.origin in self._waiting):
            self._register(origin, self._waiting.pop(origin))
        classes = {(one.origin, one.kind, one.full_name): cls for cls, one in self.loaded.items()}
        return [classes[key] for one in entries if (key := (one.origin, one.kind, one.full_name)) in classes]

    def has(self, plugin: type[Plugin]) -> bool:
        return plugin in self.load([one for kind in KINDS for one in self.entries(kind) if one.name == plugin.name])

    def one(self, kind: str, text: str) -> Plugin:
        plugins = self.create(kind, text)
        if len(plugins) != 1:
            raise InputError(f"{text} must name exactly one {kind}, but names {len(plugins)}")
        return plugins[0]

    def create(self, kind: str, text: str) -> list[Plugin]:
        """Every instance that `text` names: the points of a sweep, and the members of an attack's family."""
        plugins = []
        for members, items in self.resolve(kind, text):
            if not (classes := self.load(members)):
                raise InputError(f"{text} cannot be used: {self.problems[-1]}")
            plugins += [cls(**{k: v for k, v in items.items() if k in self.loaded[cls].parameters}) for cls in classes]
        return plugins

    def resolve(self, kind: str, text: str) -> list[tuple[list[Entry], dict[str, str]]]:
        """For each point of the sweep, its plugins and their parameters as typed. Wrong names are refused."""
        if isinstance(text, InMemory):
            name, key = _READERS[kind, kind == "defense" and text.holds_images]
            return [self._resolve(kind, spec.Spec(name, None, {key: text}))]
        return [self._resolve(kind, point) for point in spec.parse(text, self._whole(kind, text))]

    def count(self, kind: str, text: str) -> int:
        """How many points the sweep in `text` has. None of them is made."""
        return spec.count(text, self._whole(kind, text))

    def _whole(self, kind: str, text: str) -> set[str]:
        return {key for one in self.entries(kind) if one.name == spec.name_of(text) for key in one.lists}

    def defaults(self, kind: str) -> list[Plugin]:
        """Every plugin of a kind that needs no parameter."""
        ready = [one for one in self.entries(kind) if all("default" in value for value in one.parameters.values())]
        _refuse_clashes(ready)
        return [cls() for cls in self.load(ready)]

    def _resolve(self, kind: str, point: spec.Spec) -> tuple[list[Entry], dict[str, str]]:
        members = self._members(kind, point)
        items = {key.replace("-", "_"): value for key, value in point.items.items()}
        first = members[0]
        if point.bare is not None and first.variant is None and first.positional:
            if first.positional in items:
                raise InputError(f"{point.name}: {first.positional} is given twice")
            items[first.positional] = point.bare
        valid = {key for one in members for key in one.parameters}
        for key in items.keys() - valid:
            raise unknown(f"{point.name} parameter", key, valid)
        return members, items

    def _members(self, kind: str, point: spec.Spec) -> list[Entry]:
        family = [one for one in self.entries(kind) if one.name == point.name]
        if not family:
            raise unknown(kind, point.name, {one.name for one in self.entries(kind)})
        plain = [one for one in family if one.variant is None]
        if point.bare is None:
            members = family if kind == "attack" or not plain else plain
            if kind != "attack" and len({one.variant for one in members}) > 1:
                raise InputError(f"choose one of {', '.join(one.full_name for one in members)}")
        else:
            members = [one for one in family if one.variant == point.bare.casefold()]
            members = members or [one for one in plain if one.positional]
            if not members:
                keys = [f"{key}=..." for one in plain for key in one.parameters]
                raise unknown(f"{point.name} variant", point.bare, [c.variant for c in family if c.variant] + keys)
        _refuse_clashes(members)
        return members


def _refuse_clashes(entries: list[Entry]) -> None:
    for one, other in itertools.combinations(entries, 2):
        if one.full_name == other.full_name:
            raise InputError(
                f"two plugins are named {one.full_name}: in {one.origin} and in {other.origin}. Rename or remove one"
            )


def of_type(plugins: Iterable[Plugin], base: Callable[..., P]) -> list[P]:
    """The same plugins, once each is known to be a `base`."""
    assert isinstance(base, type)
    checked: list[Any] = []
    for plugin in plugins:
        if not isinstance(plugin, base):
            raise InputError(f"{plugin!r} is not a {base.__name__}")
        checked.append(plugin)
    return checked


def _existing(folder: Path) -> Path:
    if not folder.is_dir():
        raise InputError(f"the plugins folder {folder} does not exist")
    return folder.resolve()


def _plugin_files(folder: Path) -> list[Path]:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))  # So that a plugin can import a file beside it.
    files = {path.name: path for path in folder.glob("*.py")}
    files |= {path.parent.name: path for path in folder.glob("*/__init__.py")}
    return [path for name, path in sorted(files.items()) if not name.startswith(("_", "."))]


def execute(path: Path, name: str) -> ModuleType:
    """Run a file's present text, as the module of this name."""
    module_spec = importlib.util.spec_from_file_location(name, path)
    assert module_spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(module_spec)
    source = path.read_bytes()
    source_code.just_loaded(path, source)
    exec(compile(source, path, "exec"), vars(module))
    return module
