"""Turns a column as people type it into classes."""

import functools
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from privplat.core.data import Array, Target
from privplat.errors import InputError, some, unknown

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
PLACEHOLDERS = frozenset({"unknown", "missing", "not known", "unspecified", "n.a", "tbd"})
MAX_CLASSES = 100
MAX_WHOLE_CLASSES, MAX_FRACTIONAL_CLASSES = 20, 10
BINS = 5
BINNED = f"it is a quantity, and is scored as up to {BINS} ranges of about equal count"

MEMBERSHIP = Target("membership", "membership", ("non-member", "member"))
_ANSWERS = dict.fromkeys(("no", "n", "0", "false", "non-member"), 0) | dict.fromkeys(
    ("yes", "y", "1", "true", "member"), 1
)


@functools.lru_cache(4096, typed=True)
def clean_label(value: object) -> str | None:
    """One spelling for `Male` and `male `, and for `1` and `1.0`. None if the label is missing."""
    text = "" if value is None else unicodedata.normalize("NFKC", str(value)).replace("\0", "")
    text = " ".join(text.split()).casefold()
    text = text.rstrip(".") or text  # A stray class would weigh as much as a real one, and so dilute the score.
    if text in MISSING:
        return None
    number = _number(text)
    return text if number is None else f"{number.normalize():f}"


def declared_kinds(items: Sequence[str], columns: Collection[str]) -> dict[str, str]:
    """The kind that each `COLUMN=KIND` gives, by the column's name in lower case."""
    kinds = {}
    for item in items:
        name, _, kind = (part.strip().casefold() for part in item.rpartition("="))
        if not name or kind not in ("classes", "quantity"):
            raise InputError(f"write --kind as COLUMN=classes or COLUMN=quantity, not {item!r}")
        if name not in map(str.casefold, columns):
            raise unknown("column", name, columns)
        kinds[name] = kind
    return kinds


def encode(name: str, column: Sequence[str | None], kind: str | None = None) -> tuple[Target, Array]:
    """The target for a cleaned column, and each image's class index, or -1."""
    values = {value for value in column if value is not None}
    # No attacker can guess a "?", and as a class it would weigh as much as a real one. But "+" and "-" are classes.
    real = {value for value in values if value not in PLACEHOLDERS and any(map(str.isalnum, value))}
    values = real if len(real) >= 2 else values
    if len(values) < 2:
        raise InputError(f"the column {name} has {'one class only' if values else 'no labels'}: nothing to recover")
    units = {re.sub(r"^-?[\d.,]+", "", value) for value in values}
    unit = units.pop() if len(units) == 1 else ""  # As in 45 years, or DICOM's 045Y.
    read = {value: _number(_with_point(value.removesuffix(unit))) for value in values}
    numbers = {value: float(number) for value, number in read.items() if number is not None}
    whole = all(number.is_integer() for number in numbers.values())
    # Missing the exact value of a quantity would count as learning nothing about it, and so look private.
    many = len(numbers) > (MAX_WHOLE_CLASSES if whole else MAX_FRACTIONAL_CLASSES)
    if kind == "quantity" or (kind is None and many):
        if words := sorted(values - numbers.keys()):
            raise InputError(f"the column {name} is of numbers, but for {some(words)}. Make those numbers, or empty")
        return _binned(name, np.array([numbers.get(value or "", np.nan) for value in column]))
    if kind is None and sum(bool(re.fullmatch(r"[\d.,/: -]+", value)) for value in values) > MAX_WHOLE_CLASSES:
        raise InputError(
            f"the column {name} holds dates or numbers such as {min(values)}. Write each as a plain number"
        )
    if len(values) > MAX_CLASSES:
        raise InputError(f"the column {name} has {len(values)} different values, and a target can have {MAX_CLASSES}")
    classes = tuple(sorted(values, key=numbers.__getitem__) if len(numbers) == len(values) else sorted(values))
    index: dict[str | None, int] = {value: position for position, value in enumerate(classes)}
    return Target(name, "label", classes), np.array([index.get(value, -1) for value in column])


def encode_membership(column: Sequence[str | None]) -> Array:
    """For a cleaned column that says who was in the training data of a model that was trained elsewhere."""
    if strange := sorted({value for value in column if value is not None} - _ANSWERS.keys()):
        raise InputError(f"the column membership must hold yes or no, but holds {some(strange)}")
    return np.array([-1 if value is None else _ANSWERS[value] for value in column])


def _binned(name: str, numbers: Array) -> tuple[Target, Array]:
    known = np.sort(numbers[~np.isnan(numbers)])
    # Where most rows share one value, such as 0, that is one range and the rest another.
    ends = np.unique(np.quantile(known, np.arange(1, BINS) / BINS, method="lower"))
    ends = ends[ends < known[-1]] if ends[0] < known[-1] else known[known < known[-1]][-1:]
    spans = [(part[0], part[-1]) for part in np.split(known, np.searchsorted(known, ends, "right"))]
    classes = tuple(f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}" for low, high in spans)
    return Target(name, "label", classes, binned=True), np.where(np.isnan(numbers), -1, np.searchsorted(ends, numbers))


def _with_point(text: str) -> str:
    """34,5 is a number. 1,234 could be either of two, and stays text."""
    return text.replace(",", ".") if re.fullmatch(r"-?(\d+,(\d\d?|\d{4,})|0,\d+)", text) else text


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    plain = number.is_finite() and math.fabs(number.adjusted()) < 20 and "_" not in text
    return number if plain else None
