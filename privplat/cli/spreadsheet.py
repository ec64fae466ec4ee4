"""Rows as CSV that a spreadsheet opens as data, never as formulas."""

import csv
import json
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], out: TextIO) -> None:
    """`columns` head an empty table."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(rows[0] if rows else columns)
    writer.writerows([_cell(value) for value in row.values()] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value)
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA_STARTS) else value
