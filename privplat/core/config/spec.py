"""The way plugins are named: `name[:item,...]`, with `2/4/8` for a sweep and `a+b` for a chain."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pydantic

from privplat.errors import InputError
from privplat.text import NAME

MOST_POINTS = 1000
_NUMBER = r"[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
_SWEEP = re.compile(rf"{_NUMBER}(?:\s*/\s*{_NUMBER})+")
# Not the plus of 1e+3, nor one inside a file name.
_LINK = re.compile(rf"\s*\+\s*(?={NAME}\s*(?::|\+|$))")


@dataclass(frozen=True)
class Spec:
    name: str
    bare: str | None
    items: dict[str, str]


class Numbers(tuple[float, ...]):
    """The type of a parameter whose one value is a list: `1/2/3`, `1,2,3`, `1 2 3`, or any of those in brackets."""

    @classmethod
    def read(cls, value: Any) -> Self:
        parts = re.split(r"[\s,;/]+", value.strip("[](){}'\" ,")) if isinstance(value, str) else np.ravel(value)
        try:
            numbers = [float(part) for part in parts]
        except (TypeError, ValueError):
            raise ValueError("must be numbers, such as 0.5 or 0.485/0.456/0.406") from None
        if not all(map(math.isfinite, numbers)):
            raise ValueError("must be finite")
        return cls(numbers)

    def __str__(self) -> str:
        return "/".join(repr(number).removesuffix(".0") for number in self)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: pydantic.GetCoreSchemaHandler) -> Any:
        return pydantic.PlainValidator(cls.read).__get_pydantic_core_schema__(Any, handler)


def links(text: str) -> list[str]:
    """The members of a chain."""
    return _LINK.split(text)


def links_of(choice: Any) -> Sequence[Any]:
    """The members of a chain that is text, a tuple, or one plugin or piece of data."""
    return links(choice) if type(choice) is str else choice if isinstance(choice, tuple) else [choice]


def spells(typed: str, label: str, parameters: Sequence[Mapping[str, Any]]) -> bool:
    """Whether `typed` names the chain that has this label and these parameters, with no plugin loaded to ask."""

    def equal(text: str, value: Any) -> bool:
        if isinstance(value, list):
            with suppress(ValueError):
                return list(Numbers.read(text)) == value
        number = re.fullmatch(_NUMBER, text) and isinstance(value, int | float)
        return float(text) == value if number else text.casefold() == str(value).casefold()

    whole = {key for values in parameters for key, value in values.items() if isinstance(value, list)}
    try:
        chains = [[point for link in links(text) for point in parse(link, whole)] for text in (typed, label)]
    except InputError:  # A list of numbers, where this chain has none.
        return False
    if not len(chains[0]) == len(chains[1]) == len(parameters):
        return False
    for ours, theirs, values in zip(*chains, parameters, strict=True):
        bare = ours.bare or next((text for text in ours.items.values() if equal(text, theirs.bare)), None)
        if ours.name != theirs.name or not equal(str(bare), theirs.bare) or theirs.items.keys() - ours.items.keys():
            return False
        if not all(key in values and equal(text, values[key]) for key, text in ours.items.items()):
            return False
    return True


def name_of(text: str) -> str:
    return text.partition(":")[0].strip().casefold()


def count(text: str, whole: Collection[str] = ()) -> int:
    """How many points `parse` would give."""
    return math.prod(map(len, _read(text, whole)[1].values()))


def require_few(count: int, what: str, most: int = MOST_POINTS) -> None:
    if count > most:
        raise InputError(f"too large a sweep: it makes more than {most:,} {what}, which is the limit for one run")


def parse(text: str, whole: Collection[str] = ()) -> list[Spec]:
    """One spec for each point of the sweep. The keys in `whole` take `Numbers`, and so are never swept."""
    require_few(count(text, whole), f"settings of {name_of(text)}")
    bare, choices = _read(text, whole)
    return [
        Spec(name_of(text), bare, dict(zip(choices, map(str.strip, point), strict=True)))
        for point in itertools.product(*choices.values())
    ]


def _read(text: str, whole: Collection[str]) -> tuple[str | None, dict[str, list[str]]]:
    """The bare item, and each key's values."""
    bare, latest = None, None
    choices: dict[str, list[str]] = {}
    for position, item in enumerate(filter(str.strip, text.partition(":")[2].split(","))):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals and position == 0:
            bare = key
        elif not equals and latest is not None:
            choices[latest][0] += f",{key}"
        elif not equals or not key or not value:
            raise InputError(f"{text}: write {item.strip()!r} as key=value. Only the first item can be bare")
        elif key in choices:
            raise InputError(f"{text}: {key} is given twice. To sweep it, write {key}=1/2/3")
        else:
            latest = key if key.replace("-", "_") in whole else None
            choices[key] = value.split("/") if latest is None and _SWEEP.fullmatch(value) else [value]
    return bare, choices
