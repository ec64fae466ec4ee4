"""What is known of a plugin without importing it. The built-ins' entries are kept in a file, since they load torch."""

import functools
import json
from dataclasses import dataclass
from importlib import resources
from typing import Any, Self, get_args

import pydantic_core

from privplat.core.config import spec
from privplat.core.interface.plugin import Plugin, parameter_model

FILE = resources.files("privplat") / "plugins" / "catalog.json"
"""A test keeps it true."""


@dataclass(frozen=True)
class Entry:
    kind: str
    name: str
    variant: str | None
    positional: str | None
    about: str
    origin: str
    """The module or file whose hook returns it."""
    parameters: dict[str, dict[str, Any]]
    """For each, that it is `required`, or its `default`."""
    lists: list[str]
    """The parameters whose one value is a list of numbers."""

    @classmethod
    def of(cls, plugin: type[Plugin], kind: str, origin: str) -> Self:
        fields = parameter_model(plugin).model_fields
        parameters = {
            key: {"required": True}
            if field.is_required()
            else {"default": pydantic_core.to_jsonable_python(field.get_default(call_default_factory=True))}
            for key, field in fields.items()
        }
        lists = [
            key for key, field in fields.items() if spec.Numbers in (field.annotation, *get_args(field.annotation))
        ]
        return cls(kind, plugin.name, plugin.variant, plugin.positional, plugin.about(), origin, parameters, lists)

    @property
    def full_name(self) -> str:
        return f"{self.name}:{self.variant}" if self.variant else self.name


@functools.cache
def built_in() -> dict[str, list[Entry]]:
    """By module."""
    found: dict[str, list[Entry]] = {}
    for values in json.loads(FILE.read_bytes()):
        found.setdefault(values["origin"], []).append(Entry(**values))
    return found
