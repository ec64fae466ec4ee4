"""Turns a column as people type it into classes."""

import functools
import math
import unicodedata
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from privplat.core.data import Array, Target
from privplat.errors import InputError, some

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
PLACEHOLDERS = frozenset({"unknown", "missing", "not known", "unspecified", "n.a.", "tbd"})
MAX_CLASSES = 100
MAX_NUMERIC_CLASSES = 20

MEMBERSHIP = Target("membership", "membership", ("non-member", "member"))
_ANSWERS = dict.fromkeys(("no", "n", "0", "false", "non-member"), 0) | dict.fromkeys(
    ("yes", "y", "1", "true", "member"), 1
)


@functools.lru_cache(4096, typed=True)
def clean_label(value: object) -> str | None:
    """One spelling for `Male` and `male `, and for `1` and `1.0`. None if the label is missing."""
    text = "" if value is None else " ".join(unicodedata.normalize("NFKC", str(value)).split()).casefold()
    if text in MISSING:
        return None
    number = _number(text)
    return text if number is None else f"{number.normalize():f}"


def encode(name: str, column: Sequence[str | None]) -> tuple[Target, Array]:
    """The target for a cleaned column, and each image's class index, or -1."""
    values = {value for value in column if value is not None}
    # No attacker can guess a "?", and as a class it would weigh as much as a real one. But "+" and "-" are classes.
    real = {value for value in values if value not in PLACEHOLDERS and any(map(str.isalnum, value))}
    values = real if len(real) >= 2 else values
    numeric = all(_number(value) is not None for value in values)
    if len(values) < 2:
        raise InputError(f"the column {name} has {'one class only' if values else 'no labels'}: nothing to recover")
    # Missing the exact value of a quantity would count as learning nothing about it, and so look private.
    if len(values) > (MAX_NUMERIC_CLASSES if numeric else MAX_CLASSES):
        raise InputError(
            f"the column {name} has {len(values)} different values. A target can have {MAX_NUMERIC_CLASSES} numeric "
            f"or {MAX_CLASSES} named classes: group the values into ranges"
        )
    classes = tuple(sorted(values, key=float) if numeric else sorted(values))
    index: dict[str | None, int] = {value: position for position, value in enumerate(classes)}
    return Target(name, "label", classes), np.array([index.get(value, -1) for value in column])


def encode_membership(column: Sequence[str | None]) -> Array:
    """For a cleaned column that says who was in the training data of a model that was trained elsewhere."""
    if strange := sorted({value for value in column if value is not None} - _ANSWERS.keys()):
        raise InputError(f"the column membership must hold yes or no, but holds {some(strange)}")
    return np.array([-1 if value is None else _ANSWERS[value] for value in column])


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    plain = number.is_finite() and math.fabs(number.adjusted()) < 20 and "_" not in text
    return number if plain else None
