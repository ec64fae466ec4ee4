"""What all plugins share: a name, and parameters that are declared once as annotated class attributes."""

from __future__ import annotations

import inspect
import os
import typing
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import pydantic

from privplat.core.interface import imports  # noqa: F401  (Every plugin loads this module, so the watch starts in time.)
from privplat.errors import ContractError, InputError, unknown
from privplat.text import label_of

if TYPE_CHECKING:
    from privplat.core.interface.context import Context

_models: dict[type, type[pydantic.BaseModel]] = {}


class Plugin:
    name: ClassVar[str]
    variant: ClassVar[str | None] = None
    """Which member of a family this is: the `linear` of `inversion:linear`."""
    positional: ClassVar[str | None] = None
    """The parameter that a bare first item sets: the `spaces` of `colorspace:rgb-hsv`."""

    def __init__(self, **parameters: Any) -> None:
        model = parameter_model(type(self))
        for key in parameters.keys() - model.model_fields.keys():
            raise unknown(f"{self.full_name()} parameter", key, model.model_fields)
        try:
            self._parameters = {k: expanded(v) if isinstance(v, Path) else v for k, v in model(**parameters)}
        except pydantic.ValidationError as error:
            raise InputError(f"{self.full_name()}: {explain(error)}") from None
        vars(self).update(self._parameters)
        self.check()

    @cached_property
    def context(self) -> Context:
        """A step sets its own. This one is made on demand, since it needs torch."""
        from privplat.core.interface.context import Context

        return Context()

    def check(self) -> None:
        """Raise `InputError` for parameters that are each valid, and yet cannot work. It runs often."""

    @classmethod
    def full_name(cls) -> str:
        return f"{cls.name}:{cls.variant}" if cls.variant else cls.name

    @classmethod
    def about(cls) -> str:
        """The first line of the class's docstring."""
        return inspect.cleandoc(cls.__doc__ or "").partition("\n")[0]

    @property
    def parameters(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._parameters}

    @property
    def label(self) -> str:
        return label_of(spec_of(self))

    def depends_on(self) -> Sequence[Path]:
        """Files that change its results although no parameter names them. Their content enters the cache key."""
        return ()

    def fresh(self, context: Context) -> Self:
        """A new, unfitted instance, so that no state passes from one step to another."""
        twin = type(self)(**self.parameters)
        twin.context = context
        return twin

    def __repr__(self) -> str:
        return f"<{self.label}>"


def spec_of(plugin: Plugin) -> dict[str, Any]:
    """What its label shows: the parameters that are not at their defaults, and the one that is written bare."""
    fields, bare = parameter_model(type(plugin)).model_fields, None if plugin.variant else plugin.positional
    settings = {key: value for key, value in plugin.parameters.items() if key == bare or value != fields[key].default}
    return {"name": plugin.name, "variant": plugin.variant, "settings": settings, "positional": bare}


def parameter_model(cls: type[Plugin]) -> type[pydantic.BaseModel]:
    """The validator of a plugin's parameters."""
    if cls not in _models:
        _models[cls] = _build_model(cls)
    return _models[cls]


def _build_model(cls: type[Plugin]) -> type[pydantic.BaseModel]:
    reserved = {
        key
        for base in cls.__mro__
        if base.__module__.startswith("privplat.core.interface.")
        for key in inspect.get_annotations(base)
    } - {"subjects", "view", "restored_by"} | {"context"}
    fields: dict[str, Any] = {
        key: (hint, getattr(cls, key, ...))
        for key, hint in typing.get_type_hints(cls, include_extras=True).items()
        if key not in reserved and not key.startswith("_") and ClassVar not in (hint, typing.get_origin(hint))
    }
    config = pydantic.ConfigDict(allow_inf_nan=False, validate_default=True, protected_namespaces=())
    try:
        return pydantic.create_model(cls.__name__, __config__=config, **fields)
    except pydantic.PydanticSchemaGenerationError:
        raise ContractError(
            f"{cls.__name__}: annotated attributes are parameters, and one has a type that cannot be typed on a "
            "command line. Start its name with an underscore if it is fitted state"
        ) from None


def expanded(path: str | Path) -> Path:
    """With ~ spelled out, which a shell does not do in `name:file=~/x`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111  (Path's own method raises for an unknown user.)


def explain(error: pydantic.ValidationError) -> str:
    def one(problem: Mapping[str, Any]) -> str:
        name = problem["loc"][0] if problem["loc"] else "options"
        if problem["type"] == "missing":
            return f"{name} is required"
        shown = (
            text
            if len(text := repr(problem["input"])) < 200 and "\n" not in text
            else f"<{type(problem['input']).__name__}>"
        )
        return f"{name}={shown}: {problem['msg'].removeprefix('Value error, ')}"

    return "; ".join(one(problem) for problem in error.errors())
