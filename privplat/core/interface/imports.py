"""Knows which text of a source file this process ran, since the file may have been edited after its import."""

import os
import sys
import time
import traceback
from collections import defaultdict
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import cache_from_source
from pathlib import Path
from types import CodeType
from typing import Any

import psutil  # type: ignore[import-untyped]
import xxhash

_ran: dict[str, set[int]] = defaultdict(set)
"""For each file, the checksum of every text of it that ran."""
_imported_earlier: set[str] = set()
"""Files that were imported before this module."""


def checksum(source: bytes) -> int:
    return xxhash.xxh3_64_intdigest(source)


def ran_otherwise(path: Path, expected: int) -> bool:
    """Whether a text with another checksum was seen to run."""
    return bool(_ran.get(_name(path), set()) - {expected})


def runs_as_written(path: Path, source: bytes) -> bool:
    """Whether `source`, the file's present text, is what ran or what an import would run."""
    if _name(path) in _imported_earlier:
        if path.stat().st_ctime > _STARTED or path.stat().st_mtime > _STARTED:
            return False
        _ran[_name(path)].add(checksum(source))
    return not ran_otherwise(path, checksum(source)) and not _stale_bytecode(path, source)


def _stale_bytecode(path: Path, source: bytes) -> bool:
    """Python takes a .pyc for current after an edit that keeps the file's size and the second of its time."""
    compiled = Path(cache_from_source(str(path)))
    if not compiled.exists() or compiled.stat().st_ctime_ns > path.stat().st_ctime_ns:
        return False
    return not _made_from(SourceFileLoader(path.stem, str(path)).get_code(path.stem), source)


def _made_from(code: CodeType | None, source: bytes) -> bool:
    return code == compile(source, "", "exec", dont_inherit=True)


def _name(path: str | Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100  (Path.absolute keeps `..`.)


def _record(file: str, code: CodeType | None = None) -> None:
    """With `code`, only if the file still says the same."""
    with suppress(OSError, SyntaxError, ValueError):
        source = Path(file).read_bytes()
        if code is None or _made_from(code, source):
            _ran[_name(file)].add(checksum(source))


def _audit_hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "exec" and isinstance(code := arguments[0], CodeType) and code.co_filename.endswith(".py"):
        _record(code.co_filename)


def _process_start() -> float:
    created = float(psutil.Process().create_time())
    if sys.platform != "linux":
        return created
    # Linux gives the time of booting in whole seconds, and rounds the process's start down to a tick.
    booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
    return created - float(psutil.boot_time()) + booted + 1 / os.sysconf("SC_CLK_TCK")


def _watch() -> None:
    """Every import raises the audit event `exec`. Those that are under way still have their code on the stack."""
    sys.addaudithook(_audit_hook)
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "<module>":
            _record(frame.f_code.co_filename, frame.f_code)
    for name, module in list(sys.modules.items()):
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str):
            if name.partition(".")[0] == "privplat":  # A notebook may have installed it a moment ago.
                _record(file)
            elif _name(file) not in _ran:
                _imported_earlier.add(_name(file))


_STARTED = _process_start()
_watch()
