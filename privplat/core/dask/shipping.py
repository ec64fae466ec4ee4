"""Brings a step to a worker with the plugin files that it needs, and checks that both sides run the same code."""

import io
import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import invalidate_caches
from pathlib import Path
from typing import Any

import cloudpickle

from privplat.core.config import registry
from privplat.core.engine import source_code
from privplat.core.engine.job import Job
from privplat.core.engine.keys import digest, named_paths
from privplat.core.interface.plugin import Plugin
from privplat.errors import PrivplatError, describe


@dataclass(frozen=True)
class Files:
    """Contents, by their absolute paths on the driver."""

    contents: dict[Path, bytes]

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "Files":
        files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
        return cls({file: file.read_bytes() for file in files})


@dataclass(frozen=True)
class PluginFolders:
    """The driver's plugin folders, and the modules that it made of their files."""

    token: str
    folders: list[Path]
    modules: Mapping[str, Path]

    def sources(self) -> Iterator[Path]:
        """Python files only: a plugins folder can also hold a store, or data."""
        for folder in self.folders:
            for parent, folders, names in os.walk(folder):
                folders[:] = [name for name in folders if not name.startswith(".") and name != "site-packages"]
                yield from (Path(parent, name) for name in names if name.endswith(".py"))


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.paths: set[Path] = set()

    def persistent_id(self, value: Any) -> Any:
        if not isinstance(value, Plugin):
            return None
        # Text that happens to be the name of a folder here, such as `rgb`, stays text.
        named = {
            key: path.absolute()
            for key, path in named_paths(value).items()
            if isinstance(value.parameters[key], Path) or path.is_file() or len(path.parts) > 1
        }
        self.paths |= {*named.values(), *(path.absolute() for path in value.depends_on())}
        return type(value), value.parameters, named, _fingerprint(type(value), value)


def pack(job: Job) -> tuple[bytes, frozenset[Path]]:
    """With the files that its plugins name."""
    packer = _Packer(buffer := io.BytesIO())
    packer.dump((job, _fingerprint(job.function)))
    return buffer.getvalue(), frozenset(packer.paths)


class Mismatch(PrivplatError):
    """A result from other code or files would be cached under the wrong key, so the run stops."""


class WorkerSession:
    """A worker's side of one run. With a `root`, the driver's files are copied beneath it."""

    current: "WorkerSession | None" = None

    def __init__(self, plugins: PluginFolders, root: Path | None) -> None:
        self._plugins, self._root = plugins, root

    def unpack(self, packed: bytes, shipped: Iterable[Files]) -> Job:
        for files in shipped:
            for path, content in files.contents.items():
                if not (copy := self._here(path)).exists():
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    copy.write_bytes(content)
        if WorkerSession.current is None or WorkerSession.current._plugins.token != self._plugins.token:
            self._enter()
        plugin = self._plugin

        class Unpacker(pickle.Unpickler):
            def persistent_load(self, parts: Any) -> Plugin:
                return plugin(*parts)

        try:
            job, fingerprint = Unpacker(io.BytesIO(packed)).load()
        except (ImportError, AttributeError) as error:
            raise Mismatch(f"a worker lacks code that the study needs ({describe(error)}). Install it there") from None
        _compare("privplat", fingerprint, _fingerprint(job.function))
        return job

    def leave(self) -> None:
        """Forget this run's modules: the next may bring other files of the same names."""
        folders = [self._here(folder) for folder in self._plugins.folders]
        for name, module in list(sys.modules.items()):
            file = Path(vars(module).get("__file__") or "/") if hasattr(module, "__dict__") else Path("/")
            if self._root and any(file.is_relative_to(folder) for folder in folders):
                del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if Path(entry) not in folders]
        WorkerSession.current = None

    def _enter(self) -> None:
        if WorkerSession.current is not None:
            WorkerSession.current.leave()
        WorkerSession.current = self
        source_code.look_again()
        sys.path += [str(self._here(folder)) for folder in self._plugins.folders]
        invalidate_caches()
        for name, path in self._plugins.modules.items():
            with suppress(Exception, SystemExit):  # A step that needs the module says so.
                registry.execute(self._here(path), name)

    def _plugin(
        self, cls: type[Plugin], parameters: dict[str, Any], named: dict[str, Path], fingerprint: Any
    ) -> Plugin:
        moved = {key: type(parameters[key])(self._here(path)) for key, path in named.items()} if self._root else {}
        plugin = cls(**parameters | moved)
        _compare(cls.full_name(), fingerprint, _fingerprint(cls, plugin) if fingerprint else None)
        return plugin

    def _here(self, path: Path) -> Path:
        return path if self._root is None else self._root.joinpath(*Path(os.path.normpath(path)).parts[1:])


def _fingerprint(thing: Any, plugin: Plugin | None = None) -> dict[str, str] | None:
    """None for a class of a script or a notebook, which travels whole."""
    if thing.__module__ == "__main__" or "<locals>" in thing.__qualname__:
        return None
    code = source_code.code_of(thing)
    files = {} if plugin is None else {"the files in depends_on()": digest(list(plugin.depends_on()))}
    return {"its source": code.digest, **files, **{f"the version of {n}": one for n, one in code.versions.items()}}


def _compare(name: str, theirs: dict[str, str] | None, ours: dict[str, str] | None) -> None:
    if theirs and ours and (differences := [what for what in theirs if theirs[what] != ours.get(what)]):
        raise Mismatch(
            f"{name} differs between this process and a worker, in {' and '.join(differences)}. "
            "Give both the same environment, restart the workers, and run again"
        )
