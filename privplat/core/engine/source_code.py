"""Identifies the code behind a class or a function, so that changed code never meets an old cache entry."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import re
import sys
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from privplat.core.interface import imports
from privplat.errors import PrivplatError

FOLDER_PREFIX = "privplat_folder_"
CORE = [f"privplat.{name}" for name in ("core", "targets", "scoring", "storage", "errors", "text")]
"""The code that the steps' versions stand for."""
_NO_NUMBERS = {*sys.stdlib_module_names, "pluggy", "psutil", "pydantic", "pydantic_core", "xxhash"}
"""Libraries that decide no result."""

hashed: dict[Path, int] = {}
"""The checksum of each importable file that this run's keys cover."""
_executed: dict[Path, bytes] = {}
_known: dict[Any, "Code"] = {}


@dataclass(frozen=True)
class Code:
    digest: str
    """Covers the source files: the defining ones and what they import, up to installed libraries and the core."""
    versions: dict[str, str]
    """The installed libraries that those files import."""
    identified: bool
    """False if the files do not show what runs. The digest is then random, so that nothing is taken from the cache."""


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
    if thing not in _known:
        _known[thing] = _identify(thing)
    return _known[thing]


def _identify(thing: Any) -> Code:
    parts = [
        part
        for part in getattr(thing, "__mro__", [thing])
        if part.__module__ not in sys.stdlib_module_names and not _within(part.__module__, imports.__package__)
    ]
    digests, versions, identified = {thing.__qualname__, _scan(b"", "")[0]}, {}, True  # An empty file adds nothing.
    pending: list[tuple[Path, str, str, bytes | None]] = []
    for part in parts:
        module = sys.modules.get(part.__module__)
        file = getattr(module, "__file__", None)
        if module is None or not file or not Path(file).is_file() or "<locals>" in part.__qualname__:
            identified = False  # A notebook cell, or a closure over values that no file shows.
        else:
            # A folder's file runs under a name of privplat's making, and may also have been imported under its own.
            ran = _executed.get(Path(file)) if module.__name__.startswith(FOLDER_PREFIX) else None
            pending.append((Path(file), module.__package__ or "", "", ran))

    own = {part.__module__.partition(".")[0] for part in parts} | {"privplat"}
    # What the core defines takes in all of it that it imports. A plugin takes in only the packages of its bases.
    followed = CORE if _within(thing.__module__, *CORE) else [package for _, package, *_ in pending]
    seen = set()
    while pending:
        path, package, imported_as, source = pending.pop()
        if (path, imported_as, source) in seen:
            continue
        seen.add((path, imported_as, source))
        if source is None:
            if not imports.runs_as_written(path, source := path.read_bytes()):
                identified = False  # Edited since it was imported: what runs is not what the file says.
                continue
            hashed.setdefault(path, imports.checksum(source))
        digest, names = _scan(source, package)
        digests.add(imported_as + digest)
        for name in names:
            top = name.partition(".")[0]
            if top in _NO_NUMBERS or name == "privplat" or (_within(name, *CORE) and not _within(name, *followed)):
                continue
            if top in own or not _installed(top):
                pending += [(*found, "" if _within(name, *CORE) else found[0].stem, None) for found in _locate(name)]
            else:
                versions.update(_versions(top))
    digest = hashlib.sha256(" ".join(sorted(digests)).encode()).hexdigest()
    return Code(digest if identified else uuid.uuid4().hex, versions, identified)


def _within(module: str, *packages: str | None) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


@functools.cache
def _scan(source: bytes, package: str) -> tuple[str, list[str]]:
    """A digest that ignores comments, layout and where the core keeps things, and every module that may be imported."""
    tree = ast.parse(source)
    names, from_core, ignored = [], set(), set()
    for node in (statements := list(_statements(tree))):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [parent, *(f"{parent}.{alias.name}" for alias in node.names)]
            if _within(parent, *CORE):
                ignored.add(id(node))
                for alias in node.names:
                    is_module = any(_locate(f"{parent}.{alias.name}"))
                    from_core.add((alias.asname or alias.name, "" if is_module else alias.name))
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and _within(package, "privplat"):
            ignored.add(id(node))  # A docstring. Someone else's code might read its own.
    for node in statements:
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if id(statement) not in ignored]
    return hashlib.sha256(f"{ast.dump(tree)}{sorted(from_core)}".encode()).hexdigest(), names


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """The node, and all statements within it. `ast.walk` would also visit ten times as many expressions."""
    yield node
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for inner in getattr(node, block, ()):
            yield from _statements(inner)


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


@functools.cache
def _distributions() -> list[tuple[importlib.metadata.Distribution, set[str]]]:
    """Each with its top-level modules. `packages_distributions` takes most of a second to find the same."""

    def tops(one: importlib.metadata.Distribution) -> set[str]:
        declared = (one.read_text("top_level.txt") or "").split()
        return set(declared or re.findall(r"^(\w+)[/.]", one.read_text("RECORD") or "", re.MULTILINE))

    return [(one, tops(one)) for one in importlib.metadata.distributions()]


@functools.cache
def _versions(top: str) -> dict[str, str]:
    found = [one.metadata for one, tops in reversed(_distributions()) if top in tops]  # The first on the path wins.
    return {about["Name"].lower(): about["Version"] for about in found}
