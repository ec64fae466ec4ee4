"""Turns a column as people type it into classes, or into numbers."""

import functools
import math
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal, InvalidOperation
from statistics import median
from typing import NamedTuple

import numpy as np

from privplat.core.interface.sources import Array
from privplat.errors import InputError, some, unknown
from privplat.targets.base import Target
from privplat.targets.label import BINNED, BINS

MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})
PLACEHOLDERS = frozenset({"unknown", "missing", "not known", "unspecified", "n.a", "tbd"})
MAX_CLASSES = 100
MAX_WHOLE_CLASSES, MAX_FRACTIONAL_CLASSES = 20, 10
KINDS = ("classes", "ranges", "quantity")

_ANSWERS = dict.fromkeys(("no", "n", "0", "false", "non-member"), 0) | dict.fromkeys(
    ("yes", "y", "1", "+1", "true", "member"), 1
)

_DASHES = str.maketrans(dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_POSITIVE = re.compile(r"\(?([1-4] ?\+|\+[1-4]|\++)\)?")
_AMOUNT = re.compile(
    r"(?:(?P<above>>|over|above|more than|older than)|(?P<below><|under|below|less than)|(?P<bound>[<>]=|=[<>]|[≤≥]))?"
    r" ?(?P<number>[-+]?[\d.,]*\d) ?(?P<plus>\+|plus)? ?(?P<unit>.*?)"
    r" ?(?P<open>\+|(?:or|and|&) (?:more|over|older|above|up|less|under|younger|below))?"
)
_CODE_WORDS = re.compile(r"\b(\w*code|id|zip|postal|icd|cpt|snomed|fips|diagnosis|dx)s?\b")
_GROUP_WORDS = re.compile(
    r"\b(class|category|type|label|site|hospital|clinic|ward|cent(er|re)|department|device|scanner|camera|region"
    r"|district|county|country|state|occupation|ethnicity|race)s?\b"
)
_QUANTITY_WORDS = re.compile(
    r"\b((patient|pat|pt|subject|birth|body)?(age|year|weight|height)|age(yr|year|at)\w*|yr|yob|month|week|day|hour"
    r"|minute|duration|time|length|size|thickness|volume|bmi|pressure|rate|pulse|hr|[sd]?bp|iop|glucose|cholesterol"
    r"|temp(erature)?|score|dose|count|amount|income|salary|price|cost|percent|kg|lb|cm|mm|mmhg"
    r"|(patienten)?alter|geburtsjahr|âge|edad|idade|età|leeftijd|ålder|wiek|yaş|возраст|年齢|年龄|나이)s?\b"
)
_YEARS = {
    unit: years
    for word, years in {"year": 1, "month": 1 / 12, "week": 7 / 365.25, "day": 1 / 365.25}.items()
    for unit in (word, f"{word}s", word[0])
}


class _Amount(NamedTuple):
    number: float
    side: int
    """1 for `>89`, which comes just after 89, and -1 for `<1`."""
    bound: bool
    unit: str
    text: str


@functools.lru_cache(4096, typed=True)
def clean_label(value: object) -> str | None:
    """One spelling for `Male` and `male `, and for `1` and `1.0`. None if the label is missing."""
    text = "" if value is None else unicodedata.normalize("NFKC", str(value)).replace("\0", "")
    text = " ".join(text.split()).casefold().translate(_DASHES)
    text = text.rstrip(".") or text  # A stray class would weigh as much as a real one, and so dilute the score.
    if text in MISSING:
        return None
    number = None if _POSITIVE.fullmatch(text) else _number(text)  # The grade +1 keeps its sign.
    return text if number is None else f"{number.normalize():f}"


def declared_kinds(items: Sequence[str], columns: Collection[str]) -> dict[str, str]:
    """The kind that each `COLUMN=KIND` gives, by the column's name in lower case."""
    kinds: dict[str, str] = {}
    for item in items:
        name, _, kind = (part.strip().casefold() for part in item.rpartition("="))
        if not name or kind not in KINDS:
            raise InputError(f"write --kind as COLUMN=classes, COLUMN=ranges or COLUMN=quantity, not {item!r}")
        if name not in map(str.casefold, columns):
            raise unknown("column", name, columns)
        if kinds.setdefault(name, kind) != kind:
            raise InputError(f"--kind calls the column {name} both {kinds[name]} and {kind}")
    return kinds


def encode(name: str, column: Sequence[str | None], kind: str | None = None) -> tuple[Target, Array]:
    """The target for a cleaned column, and each image's class index or -1, or its number or NaN.

    `kind` is what the user declared. Numbers are a `quantity` only if they are declared one.
    """
    if not _graded({value for value in column if value}):
        column = [value[1:] if value and re.fullmatch(r"\+\d", value) else value for value in column]
    counts = Counter(value for value in column if value is not None)
    values = _real(set(counts), kind)
    if len(values) < 2:
        raise InputError(f"the column {name} has {'one class only' if values else 'no labels'}: nothing to recover")
    amounts = _amounts(values)
    if (kind or _kind(name, amounts, {value: counts[value] for value in values})) != "classes":
        if words := sorted(values - amounts.keys()):
            raise InputError(
                f"the column {name} is of numbers, but for {some(words)}. Make those numbers, or empty. "
                f"If it holds codes, give --kind {_option(name, 'classes')}"
            )
        return (_quantity if kind == "quantity" else _binned)(name, column, amounts)
    if len(values) > MAX_CLASSES:
        remedy = f". If it is a quantity, give --kind {_option(name, 'quantity')}" * (len(amounts) == len(values))
        raise InputError(
            f"the column {name} has {len(values)} different values, and a target can have {MAX_CLASSES}{remedy}"
        )
    classes = tuple(sorted(values, key=amounts.__getitem__) if len(amounts) == len(values) else sorted(values))
    index: dict[str | None, int] = {value: position for position, value in enumerate(classes)}
    return Target(name, "label", classes), np.array([index.get(value, -1) for value in column])


def note_on(target: Target) -> str | None:
    """How a column of numbers is scored."""
    if target.binned:
        return f"{BINNED}. --kind {_option(target.name, 'quantity')} scores it without ranges"
    return None if target.classes else "it is a quantity, and is scored by rank correlation"


def encode_membership(column: Sequence[str | None]) -> Array:
    """For a cleaned column that says who was in the training data of a model that was trained elsewhere."""
    if strange := sorted({value for value in column if value is not None} - _ANSWERS.keys()):
        raise InputError(f"the column membership must hold yes or no, but holds {some(strange)}")
    return np.array([-1 if value is None else _ANSWERS[value] for value in column])


def _graded(values: set[str]) -> bool:
    """Whether these are a laboratory's grades, among which `-` is the negative one. In 0, 1, 2 and 3+, it is not."""
    spelled = any(re.fullmatch(r"-?[\d.]+|neg(ative)?", value) for value in values)
    positive = any(map(_POSITIVE.fullmatch, values)) or bool(values & {"pos", "positive"})
    return "+" in values or (positive and not spelled)


def _real(values: set[str], kind: str | None) -> set[str]:
    """Without placeholders. No attacker can guess a "?", and as a class it would weigh as much as a real one."""
    signs = set("+±-" if kind == "classes" or _graded(values) else "+±")
    real = {value for value in values - PLACEHOLDERS if any(map(str.isalnum, value)) or signs & set(value)}
    return real if len(real) >= 2 else values


def _amounts(values: set[str]) -> dict[str, _Amount]:
    """The values that are numbers or bounds, with one unit or none: 45, 45 years, DICOM's 045Y, 90+ or <1."""
    amounts = {}
    for value in values:
        if (number := _number(value)) is not None:
            amounts[value] = _Amount(float(number), 0, False, "", f"{float(number):.10g}")
        elif (parts := _AMOUNT.fullmatch(value)) and (number := _number(_with_point(parts["number"]))) is not None:
            bound = any(parts[name] for name in ("above", "below", "bound", "plus", "open"))
            side, text = bool(parts["above"]) - bool(parts["below"]), value if bound else f"{float(number):.10g}"
            amounts[value] = _Amount(float(number), side, bound, parts["unit"], text)
    units = Counter(amount.unit for _, amount in sorted(amounts.items()) if not amount.bound)
    if len(units) > 1 and units.keys() <= _YEARS.keys():  # An infant's age is in months or days: 006M beside 045Y.
        return {
            value: one._replace(number=one.number * _YEARS.get(one.unit, 1), text=value)
            for value, one in amounts.items()
            if one.unit in ("", *_YEARS)
        }
    unit = max(units, key=units.__getitem__, default="")
    return {value: amount for value, amount in amounts.items() if amount.unit in ("", unit)}


def _kind(name: str, amounts: dict[str, _Amount], counts: dict[str, int]) -> str:
    """Either mistake would look private: ranges of codes mean nothing, and an age missed by a year would not count."""
    words = re.sub(r"[\W\d_]+|(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    whole = all(amount.number.is_integer() for amount in amounts.values())
    measured = bool(_QUANTITY_WORDS.search(words))
    smooth = whole and _smooth({int(amount.number): counts[value] for value, amount in amounts.items()})
    codes = _CODE_WORDS.search(words) or (_GROUP_WORDS.search(words) and whole and not smooth)
    if codes and not measured and not any(amount.bound for amount in amounts.values()):
        return "classes"
    named = measured and not re.search(r"(code|\bid)s? *$", words)
    most = MAX_WHOLE_CLASSES if whole and not (named and len(amounts) == len(counts)) else MAX_FRACTIONAL_CLASSES
    if len(amounts) <= most:
        if sum(bool(re.fullmatch(r"[\d.,/: -]+", value)) for value in counts) > MAX_WHOLE_CLASSES:
            raise InputError(
                f"the column {name} holds dates or numbers such as {min(counts)}. Write each as a plain number, "
                f"or if they are codes, give --kind {_option(name, 'classes')}"
            )
        return "classes"
    bare = whole and not any(amount.bound or amount.unit or amount.number < 0 for amount in amounts.values())
    # Values that hardly repeat could not be learned as classes.
    if bare and not named and not smooth and len(counts) <= MAX_CLASSES and median(counts.values()) > 2:
        raise InputError(
            f"the column {name} has {len(amounts)} different whole numbers, which could be codes or a quantity. "
            f"Say which, with --kind {_option(name, 'classes')} or --kind {_option(name, 'quantity')}, "
            f"or to score it in ranges, --kind {_option(name, 'ranges')}"
        )
    return "ranges"


def _smooth(counts: dict[int, int]) -> bool:
    """Whether neighbouring numbers are about equally common, and the ends rare. Codes are not like that."""
    if len(counts) <= MAX_WHOLE_CLASSES or max(counts) - min(counts) > 2 * len(counts):
        return False
    heights = np.array([counts.get(number, 0) for number in range(min(counts), max(counts) + 1)])
    ends_rare = max(heights[0], heights[-1]) < heights.mean()
    return bool(ends_rare and np.mean(np.diff(heights) ** 2) < heights.var())


def _option(name: str, kind: str) -> str:
    return shlex.quote(f"{name}={kind}")


def _quantity(name: str, column: Sequence[str | None], amounts: dict[str, _Amount]) -> tuple[Target, Array]:
    if len({amount.number for amount in amounts.values()}) < 2:
        raise InputError(f"the column {name} has one number only: nothing to recover")
    numbers = [amounts[value].number if value in amounts else np.nan for value in column]
    return Target(name, "quantity"), np.array(numbers)


def _binned(name: str, column: Sequence[str | None], amounts: dict[str, _Amount]) -> tuple[Target, Array]:
    texts = {amount[:2]: amount.text for amount in sorted(amounts.values())}
    rank = {place: position for position, place in enumerate(texts)}
    if len(rank) < 2:
        raise InputError(f"the column {name} has one number only: nothing to recover")
    ranks = np.array([rank[amounts[value][:2]] if value in amounts else -1 for value in column])
    known, shown = np.sort(ranks[ranks >= 0]), list(texts.values())
    # Where most rows share one value, such as 0, that is one range and the rest another.
    ends = np.unique(np.quantile(known, np.arange(1, BINS) / BINS, method="lower"))
    ends = ends[ends < known[-1]] if ends[0] < known[-1] else known[known < known[-1]][-1:]
    spans = [(shown[part[0]], shown[part[-1]]) for part in np.split(known, np.searchsorted(known, ends, "right"))]
    classes = tuple(low if low == high else f"{low} to {high}" for low, high in spans)
    return Target(name, "label", classes, binned=True), np.where(ranks < 0, -1, np.searchsorted(ends, ranks))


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
