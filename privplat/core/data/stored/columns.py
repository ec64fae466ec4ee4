"""Turns a file's other columns, and its file names, into numbers that an attacker can learn from."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from privplat.core.data.stored import precision
from privplat.core.interface.sources import Array

MOST_NUMBERS, LONGEST_TEXT = 20_000, 1000
"""In one row of a column."""
_TOKEN = re.compile(r"\d+(?:\.\d+)?|[^\W\d_]+|[+<>-]")
_COMMON = 64
_TOKEN_PLACES = (*range(8), *range(-6, 0))
_LETTER_PLACES = (*range(16), *range(-16, 0))


def features(column: Array) -> Array | None:
    """Float32 [N, K] without constant columns, or None for what cannot be made sense of."""
    column = column.reshape(len(column), -1)
    if column.dtype.kind in "SU":
        texts = [" ".join(c.decode("latin-1") if isinstance(c, bytes) else c for c in row) for row in column.tolist()]
        return _of_text(texts) if max(map(len, texts)) <= LONGEST_TEXT else None
    if column.dtype.kind not in "biufmM" or column.shape[1] > MOST_NUMBERS:
        return None
    column = column.view(np.int64) if column.dtype.kind in "mM" else column
    known = np.isfinite(column)
    column = np.where(known, column, column.dtype.type(0))
    parts = [precision.as_float32(column), known]
    if (bits := precision.bits(precision.codes(column))).shape[1] <= MOST_NUMBERS:
        return _varying([*parts, bits])
    return None


def _of_text(texts: Sequence[str]) -> Array:
    """Ranks put equal and similar values side by side, which serves for labels and for linking alike."""
    tokens = [_TOKEN.findall(text.casefold()) for text in texts]
    parts: list[Any] = [_ranks([(*map(_natural, row), (2, text)) for row, text in zip(tokens, texts, strict=True)])]
    parts.append([len(text) for text in texts])
    for place in _TOKEN_PLACES:
        found = [row[place] if -len(row) <= place < len(row) else "" for row in tokens]
        parts += [_ranks(list(map(_natural, found))), [ord(token[-1:] or " ") for token in found]]
    parts += [[ord(text[place:][:1] or " ") for text in texts] for place in _LETTER_PLACES]
    held = [{*row, text} for row, text in zip(tokens, texts, strict=True)]
    counts = Counter(chain.from_iterable(held))
    common = sorted((one for one, count in counts.items() if 5 <= count < len(texts)), key=lambda t: (-counts[t], t))
    parts += [[token in row for row in held] for token in common[:_COMMON]]
    return np.unique(_varying([np.array(parts, np.float32).T]), axis=1)


def _natural(token: str) -> tuple[int, Any]:
    return (0, float(token)) if token[:1].isdecimal() else (1, token)


def _ranks(values: Sequence[Any]) -> list[int]:
    rank = {value: number for number, value in enumerate(sorted(set(values)))}
    return [rank[value] for value in values]


def _varying(parts: Sequence[Array]) -> Array:
    return np.hstack([part[:, (part != part[:1]).any(axis=0)] for part in parts], dtype=np.float32)
