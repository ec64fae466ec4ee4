"""The way plugins are named: `name[:item,...]`, with `2/4/8` for a sweep and `a+b` for a chain."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from privplat.errors import InputError

NAME = r"[A-Za-z][\w-]*"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_SWEEP = re.compile(rf"{_NUMBER}(?:\s*/\s*{_NUMBER})+")
# Not the plus of 1e+3, nor one inside a file name.
_LINK = re.compile(rf"\s*\+\s*(?={NAME}\s*(?::|\+|$))")


@dataclass(frozen=True)
class Spec:
    name: str
    bare: str | None
    items: dict[str, str]


def links(text: str) -> list[str]:
    """The members of a chain."""
    return _LINK.split(text)


def spells(typed: str, label: str, parameters: Sequence[Mapping[str, Any]]) -> bool:
    """Whether `typed` names the chain that has this label and these parameters, with no plugin loaded to ask."""

    def equal(text: str, value: Any) -> bool:
        number = re.fullmatch(_NUMBER, text) and isinstance(value, int | float)
        return float(text) == value if number else text.casefold() == str(value).casefold()

    chains = [[point for link in links(text) for point in parse(link)] for text in (typed, label)]
    if not len(chains[0]) == len(chains[1]) == len(parameters):
        return False
    for ours, theirs, values in zip(*chains, parameters, strict=True):
        bare = ours.bare or next((text for text in ours.items.values() if equal(text, theirs.bare)), None)
        if ours.name != theirs.name or not equal(str(bare), theirs.bare) or theirs.items.keys() - ours.items.keys():
            return False
        if not all(key in values and equal(text, values[key]) for key, text in ours.items.items()):
            return False
    return True


def parse(text: str) -> list[Spec]:
    """One spec for each point of the sweep."""
    name, _, rest = (part.strip() for part in text.partition(":"))
    bare = None
    choices: dict[str, list[str]] = {}
    for position, item in enumerate(filter(str.strip, rest.split(","))):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals and position == 0:
            bare = key
        elif not equals or not key or not value:
            raise InputError(f"{text}: write {item.strip()!r} as key=value. Only the first item can be bare")
        elif key in choices:
            raise InputError(f"{text}: {key} is given twice. To sweep it, write {key}=1/2/3")
        else:
            choices[key] = value.split("/") if _SWEEP.fullmatch(value) else [value]
    return [
        Spec(name.casefold(), bare, dict(zip(choices, map(str.strip, point), strict=True)))
        for point in itertools.product(*choices.values())
    ]
