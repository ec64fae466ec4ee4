"""Reads a table's column of text as numbers, exactly: one number in each cell, a list, or a string of bits."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

_WORD = re.compile(r"[^\s,;\[\]()]+")
_WORD_WITH_COMMA = re.compile(r"[^\s,;\[\]()]+(?:,[^\s,;\[\]()]+)*")
_NESTED = re.compile(r"[\[(]\s*[\[(]")
_LISTED = re.compile(r"[\s;\[\]()]|,.*[,.]|\..*,")
_FORMATTED = re.compile(r"\([\d.]+\)|-?[1-9]\d{0,2}([.,\s]\d{3})+[.,]\d+")
_BITS = re.compile(r"[01]+")
_TRUTHS = {"true": "1", "false": "0"}
_NOT_A_NUMBER = "the vector has a cell that is empty or not a number"


class Unreadable(Exception):
    def __init__(self, problem: str, bad: Sequence[bool]) -> None:
        self.problem, self.bad = problem, bad


def numbers(cells: Sequence[str]) -> NDArray[Any]:
    """[N, K], of integers if all are."""
    if all(map(_BITS.fullmatch, cells)) and any(len(cell) >= 8 or cell[:-1].startswith("0") for cell in cells):
        width = max(map(len, cells))  # A spreadsheet drops leading zeros.
        digits = np.frombuffer("".join(cell.zfill(width) for cell in cells).encode(), np.uint8)
        return (digits - ord("0")).reshape(len(cells), width)
    with suppress(ValueError):
        return _parsed(cells)[:, None]
    listed = list(filter(_LISTED.search, cells))
    if listed and all(map(_FORMATTED.fullmatch, listed)):
        problem = "a number has thousands separators or brackets: write it plainly"
        raise Unreadable(problem, [bool(_LISTED.search(cell)) for cell in cells])
    rows = _split(cells) if listed else [[cell.replace(",", ".")] for cell in cells]
    try:
        values = _parsed([_TRUTHS.get(word.lower(), word) for word in chain.from_iterable(rows)])
    except ValueError:
        raise Unreadable(_NOT_A_NUMBER, [not all(map(is_number, row)) for row in rows]) from None
    ((usual, _),) = Counter(map(len, rows)).most_common(1)
    if not usual or any(len(row) != usual for row in rows):
        raise Unreadable(
            f"the vector does not have {usual or 'any'} numbers", [not usual or len(row) != usual for row in rows]
        )
    return values.reshape(len(cells), usual)


def is_number(word: str) -> bool:
    try:
        float(_TRUTHS.get(word.lower(), word).replace(",", "."))
    except ValueError:
        return False
    return True


def width(cells: Sequence[str]) -> int:
    """About how many numbers a cell holds. It is 0 unless most cells hold some, so that the others are mistakes."""
    rows = [words for cell in cells[:100] if (words := _WORD.findall(cell)) and all(map(is_number, words[:3]))]
    if 2 * len(rows) <= len(cells[:100]):
        return 0
    with suppress(Unreadable):
        return numbers(cells[:100]).shape[1]
    return len(rows[0]) if _LISTED.search(cells[0]) else 1


def _parsed(words: Sequence[str]) -> NDArray[Any]:
    for dtype in (np.int64, np.uint64):
        try:
            return np.array(words, dtype=dtype)
        except OverflowError:
            continue
        except ValueError:
            return np.array(words, dtype=np.float64)
    if all(word.lstrip("+-").isdigit() for word in words):
        raise Unreadable("a whole number has more than 64 bits: write it as several, or as bits", [True])
    return np.array(words, dtype=np.float64)


def _split(cells: Sequence[str]) -> list[list[str]]:
    """Commas are decimal where something else separates the numbers."""
    rows = [_WORD.findall(cell) for cell in cells]
    if any("." in cell or _NESTED.search(cell) for cell in cells):
        return rows
    grouped = [_WORD_WITH_COMMA.findall(cell) for cell in cells]
    if any(len(row) > 1 for row in grouped) and all(word.count(",") <= 1 for row in grouped for word in row):
        return [[word.replace(",", ".") for word in row] for row in grouped]
    if grouped != rows and _alternating(rows):
        raise Unreadable("its commas seem to be both decimal and between numbers: write decimal points", [True])
    return rows


def _alternating(rows: Sequence[Sequence[str]]) -> bool:
    """Whether a list of whole numbers looks like whole parts and decimals in turn."""
    words = list(chain.from_iterable(rows))
    if any(re.fullmatch(r"-0|0\d+", word) for word in words):
        return True
    if not words or any(len(row) % 2 for row in rows) or not all(word.isdecimal() for word in words[1::2]):
        return False
    wholes, decimals = (np.array([float(word) for word in words[n::2] if is_number(word)]) for n in (0, 1))
    return len(wholes) >= 20 and bool((wholes < 0).any() or 3 * np.abs(wholes).mean() < decimals.mean())
