"""Content keys: equal for equal work, wherever its files lie."""

import dataclasses
import functools
import hashlib
import json
import os
from pathlib import Path
from typing import Any, Literal, get_origin

import numpy as np
import pydantic_core

from privplat.core.engine.source_code import code_of
from privplat.core.interface.plugin import Plugin, expanded, parameter_model

_LARGE_FILE = 2**24


def digest(*parts: Any) -> str:
    """A hash of JSON values, arrays, dataclasses, plugins and the contents of paths."""
    return hashlib.sha256(json.dumps(parts, default=_encode, sort_keys=True).encode()).hexdigest()


def derive_seed(*parts: Any) -> int:
    """A seed that depends on these parts only, so that adding work to a study changes no other step's draws."""
    return int(digest(*parts)[:8], 16) >> 1


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _named_file(path: Path) -> str:
    """A model's weights enter hundreds of keys, so a large file is read once for as long as it stays untouched."""
    status = path.stat()
    if status.st_size < _LARGE_FILE:
        return file_digest(path)
    return _remembered(path.resolve(), status.st_ino, status.st_size, status.st_ctime_ns)


@functools.lru_cache(64)
def _remembered(path: Path, *version: int) -> str:
    return file_digest(path)


def named_paths(plugin: Plugin) -> dict[str, Path]:
    """The parameters that name a file or a folder. Text can too, such as a model that is either a name or a file."""
    fields = parameter_model(type(plugin)).model_fields
    free = {key: item for key, item in plugin.parameters.items() if get_origin(fields[key].annotation) != Literal}
    paths = {key: expanded(item) for key, item in free.items() if isinstance(item, str | Path) and item}
    return {key: path for key, path in paths.items() if os.path.exists(path)}  # noqa: PTH110  (It never raises.)


def _encode(value: Any) -> Any:
    if isinstance(value, Plugin):
        code = code_of(type(value))
        # A file is known by its name and content, so that moving it recomputes nothing.
        files = {key: path for key, path in named_paths(value).items() if isinstance(value.parameters[key], str)}
        texts = {key: [path.name if path.is_file() else str(path), path] for key, path in files.items()}
        return [value.full_name(), code.digest, code.versions, value.parameters | texts, value.depends_on()]
    if isinstance(value, np.ndarray):
        return [value.dtype.str, value.shape, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
    if isinstance(value, Path):
        if value.is_dir():
            return {file.relative_to(value).as_posix(): file for file in value.rglob("*") if file.is_file()}
        return _named_file(value) if value.is_file() else f"missing {value}"
    if isinstance(value, set | frozenset):
        return sorted(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return pydantic_core.to_jsonable_python(value)
