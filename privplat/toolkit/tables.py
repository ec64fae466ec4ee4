"""The one table reader, for label files as people really save them."""

import csv
import functools
import io
import sys
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import compress, islice
from pathlib import Path
from typing import Any

from privplat.errors import InputError, some

Records = Iterator[tuple[int, list[str]]]
"""Each line's number and cells."""

SUFFIXES = (".csv", ".tsv", ".xlsx")
MAX_WORKBOOK_BYTES = 2**29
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
    other_sheets: Sequence[str] = ()
    """Those of a workbook that hold anything, hidden ones too."""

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

    def renamed(self, names: Mapping[str, str]) -> "Table":
        """`names` has each new name by the old. A column that already had a new name is dropped."""
        new = {_fold(old): name for old, name in names.items()}
        taken = set(map(_fold, new.values()))
        return replace(self, header=[new.get(_fold(one), "" if _fold(one) in taken else one) for one in self.header])

    def where(self, wanted: Sequence[object]) -> "Table":
        return replace(self, rows=list(compress(self.rows, wanted)), lines=list(compress(self.lines, wanted)))

    def problems(self, bad: Sequence[object], problem: str, shown: Sequence[object] | None = None) -> list[str]:
        """One message that names the lines where `bad` is true, if there are any."""
        places = [f"line {self.lines[n]}" + (f" ({shown[n]})" if shown else "") for n, b in enumerate(bad) if b]
        return [f"{self.path}: {problem}: {some(places, 10)}"] if places else []

    def refuse(self, bad: Sequence[object], problem: str, shown: Sequence[object] | None = None) -> None:
        for message in self.problems(bad, problem, shown):
            raise InputError(message)

    def first_of_each(self, keys: Sequence[object]) -> "Table":
        first = {key: number for number, key in reversed(list(enumerate(keys)))}
        return self.where([first[key] == number for number, key in enumerate(keys)])

    def clashes(self, keys: Sequence[object]) -> list[str]:
        """The problem of rows that share a key but differ in another cell."""
        versions = defaultdict(set)
        for row, key in zip(self.rows, keys, strict=True):
            versions[key].add(tuple(_fold(cell.replace("\\", "/").removeprefix("./")) for cell in row))
        return self.problems(
            [len(versions[key]) > 1 for key in keys], "an image is listed twice, with different values", keys
        )

    def unique_by(self, keys: Sequence[object]) -> "Table":
        """Without repeated rows. Rows that share a key but differ are an error."""
        for message in self.clashes(keys):
            raise InputError(message)
        return self.first_of_each(keys)


def read_table(path: Path, required: Sequence[str | tuple[str, ...]], long_cells: bool = False) -> Table:
    """Read an .xlsx or UTF-8 table. Its header is the first line, in any sheet or by any separator, with these columns.

    A tuple is one column's several names. `long_cells` may span lines.
    """
    spellings = [(names,) if isinstance(names, str) else names for names in required]
    try:
        workbook = path.suffix.lower() == ".xlsx"
        for records, others in _sheets(path) if workbook else ((one, []) for one in _splittings(path)):
            for _, header in islice(records, _LINES_BEFORE_HEADER):
                if all(set(map(_fold, names)) & set(map(_fold, header)) for names in spellings):
                    return replace(_table(path, header, list(records), long_cells or workbook), other_sheets=others)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    wanted = ", ".join(names[0] for names in spellings)
    raise InputError(f"{path} has no header line with the column{'s' * (len(required) > 1)} {wanted}")


def read_words(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    lines = (list(map(sys.intern, line.split())) for line in _text(path).splitlines())  # CelebA has 8 million words.
    return [(number, words) for number, words in enumerate(lines, 1) if words]


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8"') from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from None


def _splittings(path: Path) -> Iterator[Records]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    text = _text(path)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        yield _filled((reader.line_num, cells) for cells in reader)


def _sheets(path: Path) -> list[tuple[Records, list[str]]]:
    """Each visible one, with the names of the others."""
    import openpyxl

    def shown(cell: Any) -> str:
        if isinstance(cell.value, int) and set(cell.number_format or "") == {"0"}:  # A 7 that the sheet shows as 007.
            return str(cell.value).zfill(len(cell.number_format))
        return "" if cell.value is None else str(cell.value)

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_WORKBOOK_BYTES >> 20} MiB. Save it as CSV")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            filled = {}
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some writers state a wrong size.
                if records := list(_filled(enumerate((list(map(shown, row)) for row in sheet.iter_rows()), 1))):
                    filled[sheet.title] = records
            visible = [name for name in filled if book[name].sheet_state == "visible"]
            return [(iter(filled[name]), [other for other in filled if other != name]) for name in visible]
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, ValueError):
        raise InputError(f"{path} is not an .xlsx workbook, or is cut short or locked with a password") from None


def _filled(records: Iterable[tuple[int, list[str]]]) -> Records:
    for line, record in records:
        if any(cells := [cell.strip() for cell in record]):
            yield line, cells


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
