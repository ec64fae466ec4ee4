"""The one table reader, for label files as people really save them."""

import csv
import functools
import io
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from privplat.errors import InputError, some

_SEPARATORS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_LONGEST_CELL = 2**22


@dataclass(frozen=True)
class Table:
    """Cells as stripped text. Columns are looked up in any letter case."""

    path: Path
    header: list[str]
    rows: list[list[str]]
    lines: list[int]
    """Each row's line in the file, for messages."""

    def __contains__(self, name: str) -> bool:
        return _fold(name) in self._positions

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {_fold(column): position for position, column in enumerate(self.header)}

    def __getitem__(self, name: str) -> list[str]:
        position = self._positions[_fold(name)]
        return [row[position] for row in self.rows]

    def other_columns(self, *names: str) -> dict[str, list[str]]:
        """All named columns but these."""
        skip = {"", *map(_fold, names)}
        return {column: self[column] for column in self.header if _fold(column) not in skip}

    def refuse(self, bad: Sequence[object], problem: str, shown: Sequence[object] | None = None) -> None:
        """Raise an error that names the lines where `bad` is true, if there are any."""
        places = [f"line {self.lines[n]}" + (f" ({shown[n]})" if shown else "") for n, b in enumerate(bad) if b]
        if places:
            raise InputError(f"{self.path}: {problem}: {some(places)}")

    def unique_by(self, keys: Sequence[object]) -> "Table":
        """Without repeated rows. Rows that share a key but differ are an error."""
        first: dict[object, int] = {}
        for number, key in enumerate(keys):
            first.setdefault(key, number)
        folded = [[cell.casefold() for cell in row] for row in self.rows]
        clashes = {key for row, key in zip(folded, keys, strict=True) if row != folded[first[key]]}
        self.refuse([key in clashes for key in keys], "an image is listed twice, with different values", keys)
        kept = list(first.values())
        return Table(self.path, self.header, [self.rows[n] for n in kept], [self.lines[n] for n in kept])


def read_table(path: Path, required: Sequence[str | tuple[str, ...]], long_cells: bool = False) -> Table:
    """Read a UTF-8 table. Its header is the first line that, split at some separator, names the required columns.

    A tuple is one column's several names. `long_cells` may span lines.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    text, spellings = _text(path), [(names,) if isinstance(names, str) else names for names in required]
    try:
        for separator in _SEPARATORS:
            records = _records(text, separator)
            for _, header in itertools.islice(records, _LINES_BEFORE_HEADER):
                if all(set(map(_fold, names)) & set(map(_fold, header)) for names in spellings):
                    return _table(path, header, list(records), long_cells)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    wanted = ", ".join(names[0] for names in spellings)
    raise InputError(f"{path} has no header line with the column{'s' * (len(required) > 1)} {wanted}")


def read_words(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    return [(number, words) for number, line in enumerate(_text(path).splitlines(), 1) if (words := line.split())]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8"') from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for record in reader:
        cells = [cell.strip() for cell in record]
        if any(cells):
            yield reader.line_num, cells


def _table(path: Path, header: list[str], records: list[tuple[int, list[str]]], long_cells: bool) -> Table:
    names = [_fold(column) for column in header]
    if repeated := sorted(name for name, count in Counter(names).items() if name and count > 1):
        raise InputError(f"{path} has two columns called {some(repeated)}")
    # Tables that were pasted together repeat their header.
    records = [
        (line, cells) for line, cells in records if _fold(cells[0]) != names[0] or list(map(_fold, cells)) != names
    ]
    if not records:
        raise InputError(f"{path} has no rows below its header")
    width = len(header)
    rows = [(cells + [""] * width)[:width] for _, cells in records]
    table = Table(path, header, rows, [line for line, _ in records])
    table.refuse([any(cells[width:]) for _, cells in records], "more cells than the header has columns")
    if not long_cells:
        table.refuse([any("\n" in cell for cell in row) for row in rows], "a cell spans lines, as after a stray quote")
    return table


def _fold(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
