"""Rows as CSV that a spreadsheet opens as data, never as formulas."""

import csv
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from privplat.text import spreadsheet_cell


def write(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], out: TextIO) -> None:
    """`columns` head an empty table."""
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(rows[0] if rows else columns)
    writer.writerows([spreadsheet_cell(value) for value in row.values()] for row in rows)
