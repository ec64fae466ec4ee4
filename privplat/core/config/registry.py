"""Finds plugins through the hooks, and turns what users type into instances."""

import importlib.metadata
import importlib.util
import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, get_args

import pluggy

from privplat.core.config import spec
from privplat.core.engine import source_code
from privplat.core.interface import hooks
from privplat.core.interface.checks import check_class
from privplat.core.interface.classes import Attack, Dataset, Defense, Metric, Model, Stored
from privplat.core.interface.plugin import Plugin, parameter_model
from privplat.errors import ContractError, InputError, describe, unknown

P = TypeVar("P", bound=Plugin)

KINDS: dict[str, tuple[type[Plugin], ...]] = {
    "defense": (Defense, Stored),
    "attack": (Attack,),
    "metric": (Metric,),
    "dataset": (Dataset,),
    "model": (Model,),
}


class Registry:
    """The plugins of the `privplat` entry-point group and of some folders. Broken ones are listed in `problems`."""

    def __init__(self, folders: Iterable[Path] = ()) -> None:
        source_code.look_again()
        self.problems: list[str] = []
        self.origins: dict[type[Plugin], str] = {}
        self.folders = [_existing(folder) for folder in folders]
        self.modules: dict[str, Path] = {}
        """Those made of the folders' files, by name."""
        self._manager = pluggy.PluginManager("privplat")
        self._manager.add_hookspecs(hooks)
        for entry in sorted(importlib.metadata.entry_points(group="privplat"), key=lambda entry: entry.value):
            self._register(entry.value, entry.load)
        for folder in self.folders:
            for path in _plugin_files(folder):
                name = "privplat_folder_" + re.sub(r"\W", "_", str(path))  # So that it shadows no other module.
                self.modules[name] = path
                self._register(str(path), partial(execute, path, name))
        for kind, base in KINDS.items():
            for hook in getattr(self._manager.hook, f"privplat_{kind}s").get_hookimpls():
                self._collect(hook, base)

    @contextmanager
    def _guard(self, origin: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.problems.append(f"plugin {origin} could not be loaded: {describe(error)}")

    def _register(self, origin: str, load: Callable[[], object]) -> None:
        if self._manager.has_plugin(origin):
            return
        with self._guard(origin):
            module = load()
            self._manager.register(module, origin)
            for caller in self._manager.get_hookcallers(module) or []:
                if not caller.has_spec():
                    raise unknown("hook", caller.name, [f"privplat_{kind}s" for kind in KINDS])

    def _collect(self, hook: pluggy.HookImpl, base: tuple[type[Plugin], ...]) -> None:
        with self._guard(hook.plugin_name):
            classes = hook.function() or []
            if not isinstance(classes, list | tuple):
                raise ContractError(f"its hook must return a list of {base[0].__name__} classes")
            for cls in classes:
                with self._guard(hook.plugin_name):
                    if not (inspect.isclass(cls) and issubclass(cls, base)):
                        raise ContractError(f"{cls!r} is not a subclass of {base[0].__name__}")
                    check_class(cls)
                    self.origins.setdefault(cls, hook.plugin_name)

    def classes(self, kind: str) -> list[type[Plugin]]:
        found = [cls for cls in self.origins if issubclass(cls, KINDS[kind])]
        return sorted(found, key=lambda cls: cls.name)

    def one(self, kind: str, text: str) -> Plugin:
        plugins = self.create(kind, text)
        if len(plugins) != 1:
            raise InputError(f"{text} must name exactly one {kind}, but names {len(plugins)}")
        return plugins[0]

    def create(self, kind: str, text: str) -> list[Plugin]:
        """Every instance that `text` names: the points of a sweep, and the members of an attack's family."""
        return [plugin for point in spec.parse(text, self._whole(kind, text)) for plugin in self._create(kind, point)]

    def count(self, kind: str, text: str) -> int:
        """How many points the sweep in `text` has. None of them is made."""
        return spec.count(text, self._whole(kind, text))

    def _whole(self, kind: str, text: str) -> set[str]:
        """The parameters whose one value is a list of numbers."""
        family = [parameter_model(cls).model_fields for cls in self.classes(kind) if cls.name == spec.name_of(text)]
        types = [(key, field.annotation) for fields in family for key, field in fields.items()]
        return {key for key, hint in types if spec.Numbers in (hint, *get_args(hint))}

    def defaults(self, kind: str) -> list[Plugin]:
        """Every plugin of a kind that needs no parameter."""
        ready = [
            cls
            for cls in self.classes(kind)
            if not any(field.is_required() for field in parameter_model(cls).model_fields.values())
        ]
        self._refuse_clashes(ready)
        return [cls() for cls in ready]

    def _create(self, kind: str, point: spec.Spec) -> list[Plugin]:
        members = self._members(kind, point)
        items = {key.replace("-", "_"): value for key, value in point.items.items()}
        first = members[0]
        if point.bare is not None and first.variant is None and first.positional:
            if first.positional in items:
                raise InputError(f"{point.name}: {first.positional} is given twice")
            items[first.positional] = point.bare
        fields = {cls: parameter_model(cls).model_fields for cls in members}
        valid = {key for names in fields.values() for key in names}
        for key in items.keys() - valid:
            raise unknown(f"{point.name} parameter", key, valid)
        return [cls(**{key: value for key, value in items.items() if key in fields[cls]}) for cls in members]

    def _members(self, kind: str, point: spec.Spec) -> list[type[Plugin]]:
        family = [cls for cls in self.classes(kind) if cls.name == point.name]
        if not family:
            raise unknown(kind, point.name, {cls.name for cls in self.classes(kind)})
        plain = [cls for cls in family if cls.variant is None]
        if point.bare is None:
            members = family if kind == "attack" or not plain else plain
            if kind != "attack" and len({cls.variant for cls in members}) > 1:
                raise InputError(f"choose one of {', '.join(cls.full_name() for cls in members)}")
        else:
            members = [cls for cls in family if cls.variant == point.bare.casefold()]
            members = members or [cls for cls in plain if cls.positional]
            if not members:
                keys = [f"{key}=..." for cls in plain for key in parameter_model(cls).model_fields]
                raise unknown(f"{point.name} variant", point.bare, [c.variant for c in family if c.variant] + keys)
        self._refuse_clashes(members)
        return members

    def _refuse_clashes(self, classes: list[type[Plugin]]) -> None:
        for one, other in itertools.combinations(classes, 2):
            if one.full_name() == other.full_name():
                raise InputError(
                    f"two plugins are named {one.full_name()}: in {self.origins[one]} and in {self.origins[other]}. "
                    "Rename or remove one"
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
