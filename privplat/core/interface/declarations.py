"""Checks what a plugin's class declares."""

import inspect
import re
from collections.abc import Collection

from privplat.core.interface.classes import Attack, Defense, Metric
from privplat.core.interface.plugin import Plugin, parameter_model
from privplat.errors import ContractError
from privplat.targets import KINDS
from privplat.text import NAME

RELEASE_KINDS = ("images", "vectors")


def check_class(cls: type[Plugin]) -> None:
    def require(attribute: str, allowed: Collection[str], several: bool = True) -> None:
        value = getattr(cls, attribute, None)
        values = value if several else [value]
        if not isinstance(values, tuple | list) or not values or any(item not in allowed for item in values):
            form = "a tuple of some" if several else "one"
            raise ContractError(f"{cls.__name__}.{attribute} must be {form} of: {', '.join(allowed)}")

    name = getattr(cls, "name", None)
    if not isinstance(name, str) or not re.fullmatch(NAME, name) or name != name.lower():
        raise ContractError(f"{cls.__name__} needs a name of lower-case letters, digits and hyphens")
    if cls.variant is not None and not re.fullmatch(r"[a-z0-9_-]+", cls.variant):
        raise ContractError(f"{cls.__name__}'s variant must be lower-case letters, digits and hyphens")
    if inspect.isabstract(cls):
        raise ContractError(f"{cls.__name__} must define {', '.join(sorted(vars(cls)['__abstractmethods__']))}")
    fields = parameter_model(cls).model_fields
    for taken in fields.keys() & {"label", "parameters"}:
        raise ContractError(f"{cls.__name__} cannot have a parameter called {taken}, which every plugin has. Rename it")
    if cls.positional is not None and cls.positional not in fields:
        raise ContractError(f"{cls.__name__}.positional must name one of its parameters")
    if issubclass(cls, Defense):
        require("accepts", RELEASE_KINDS)
    if issubclass(cls, Attack | Metric):
        require("targets", KINDS)
    if issubclass(cls, Attack):
        require("releases", RELEASE_KINDS)
        require("knows", ("own-model", "naive", "informed"), several=False)
    if issubclass(cls, Metric):
        require("output", ("number", "table"), several=False)
    if cls.__init__ is not Plugin.__init__:
        raise ContractError(f"{cls.__name__} must not define __init__: declare parameters as annotated attributes")
    if not any(field.is_required() for field in fields.values()):
        cls()
