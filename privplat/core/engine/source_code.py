"""Identifies the code behind a class or a function, so that changed code never meets an old cache entry."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from privplat.core.interface import imports
from privplat.errors import PrivplatError

FOLDER_PREFIX = "privplat_folder_"

hashed: dict[Path, int] = {}
"""The checksum of each importable file that this run's keys cover."""
_executed: dict[Path, bytes] = {}
_known: dict[Any, "Code"] = {}


@dataclass(frozen=True)
class Code:
    digest: str
    """Covers the source files: the defining ones and all that they import, installed libraries apart."""
    versions: dict[str, str]
    """The installed libraries that those files import."""


def just_loaded(path: Path, source: bytes) -> None:
    """Note the text that a plugins folder's file was run from. Unlike an import, that is repeated for each run."""
    _executed[path] = source


def look_again() -> None:
    """Forget every digest. Between two runs of one process, files and notebook cells may have changed."""
    _known.clear()
    hashed.clear()


def require_as_hashed() -> None:
    """A file can be imported long after it entered a key: inside a function, or by a worker."""
    for path, checksum in list(hashed.items()):
        if imports.ran_otherwise(path, checksum):
            raise PrivplatError(f"{path} was edited during the run. Run again")


def code_of(thing: Any) -> Code:
    """Code that its files do not identify gets a random digest, and so is recomputed in every run."""
    if thing not in _known:
        _known[thing] = _identify(thing)
    return _known[thing]


def _identify(thing: Any) -> Code:
    parts = [base for base in getattr(thing, "__mro__", [thing]) if base.__module__ not in sys.stdlib_module_names]
    digests, versions = [thing.__qualname__], {}
    pending: list[tuple[Path, str, bytes | None]] = []
    for part in parts:
        module = sys.modules.get(part.__module__)
        file = getattr(module, "__file__", None)
        if module is None or not file or not Path(file).is_file() or "<locals>" in part.__qualname__:
            digests.append(uuid.uuid4().hex)  # A notebook cell, or a closure over values that no file shows.
        else:
            # A folder's file runs under a name of privplat's making, and may also have been imported under its own.
            ran = _executed.get(Path(file)) if module.__name__.startswith(FOLDER_PREFIX) else None
            pending.append((Path(file), module.__package__ or "", ran))

    own = {part.__module__.partition(".")[0] for part in parts} | {"privplat"}
    seen = set()
    while pending:
        path, package, source = pending.pop()
        if (path, source) in seen:
            continue
        seen.add((path, source))
        if source is None:
            if not imports.runs_as_written(path, source := path.read_bytes()):
                digests.append(uuid.uuid4().hex)  # Edited since it was imported: what runs is not what the file says.
                continue
            hashed.setdefault(path, imports.checksum(source))
        digest, names = _scan(source, package)
        digests.append(digest)
        for name in names:
            top = name.partition(".")[0]
            # The package's front page imports everything, and its interfaces are in every step's own code.
            if name == "privplat" or top in sys.stdlib_module_names:
                continue
            if top in own or not _installed(top):
                pending += [(*found, None) for found in _locate(name)]
            else:
                versions.update(_versions(top))
    return Code(hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest(), versions)


@functools.cache
def _scan(source: bytes, package: str) -> tuple[str, list[str]]:
    """A digest that ignores comments and layout, and every module that the source may import."""
    tree = ast.parse(source)
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), names


def _roots(top: str) -> list[Path]:
    """Where a top-level module lies, without importing it: its folders, or its file less the suffix."""
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:  # A module made at run time.
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return [Path(folder) for folder in spec.submodule_search_locations]
    return [Path(spec.origin).with_suffix("")] if spec.origin else []


def _installed(top: str) -> bool:
    return any({"site-packages", "dist-packages"} & set(root.parts) for root in _roots(top))


def _locate(name: str) -> Iterator[tuple[Path, str]]:
    top, *rest = name.split(".")
    for root in _roots(top):
        base = root.joinpath(*rest)
        if (base / "__init__.py").is_file():
            yield base / "__init__.py", name
        elif base.with_suffix(".py").is_file():
            yield base.with_suffix(".py"), name.rpartition(".")[0]


_distributions = functools.cache(importlib.metadata.packages_distributions)


@functools.cache
def _versions(top: str) -> dict[str, str]:
    return {name.lower(): importlib.metadata.version(name) for name in _distributions().get(top, [])}
