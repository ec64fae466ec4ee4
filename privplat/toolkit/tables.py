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

import numpy as np

from privplat.errors import InputError, some

Records = Iterator[tuple[int, list[str]]]
"""Each line's number and cells."""

SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet")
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
    unit: str = "line"
    """What `lines` counts."""

    def __contains__(self, name: str) -> bool:
        return _fold(name) in self._positions

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {_fold(column): position for position, column in enumerate(self.header)}

    def __getitem__(self, name: str) -> list[str]:
        position = self._positions[_fold(name)]
        return [row[position] for row in self.rows]

    def spelled(self, name: str) -> str:
        """A column's header as the table has it."""
        return self.header[self._positions[_fold(name)]]

    def with_column(self, name: str, cells: Sequence[str]) -> "Table":
        """It takes the place of one that has this name."""
        header = [*self.renamed({name: ""}).header, name]
        return replace(self, header=header, rows=[[*row, cell] for row, cell in zip(self.rows, cells, strict=True)])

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
        return [f"{self.path}: {problem}: {some(places, 10)}"] if (places := self.places(bad, shown)) else []

    def places(self, bad: Sequence[object], shown: Sequence[object] | None = None) -> list[str]:
        return [f"{self.unit} {self.lines[n]}" + (f" ({shown[n]})" if shown else "") for n, b in enumerate(bad) if b]

    def with_images(self, images: Sequence[Path]) -> tuple["Table", list[Path], list[str]]:
        """The rows whose image exists, those images, and the others as a listing's `absent`."""
        there = [image.is_file() for image in images]
        absent = [f"{self.path.name} {place}" for place in self.places([not one for one in there], images)]
        return self.where(there), list(compress(images, there)), absent

    def refuse(self, bad: Sequence[object], problem: str, shown: Sequence[object] | None = None) -> None:
        for message in self.problems(bad, problem, shown):
            raise InputError(message)

    def merged(self, keys: Sequence[object], shown: Sequence[object]) -> tuple["Table", dict[str, str]]:
        """One row for each key, and the problem of each column in which a key's rows differ. Such a cell is left empty.

        An empty cell contradicts nothing.
        """
        members = defaultdict(list)
        for number, key in enumerate(keys):
            members[key].append(number)
        rows, differing = [], defaultdict(set)
        for numbers in members.values():
            rows.append(row := list(self.rows[numbers[0]]))
            for place in range(len(row)) if len(numbers) > 1 else ():
                cells = {_plain(cell): cell for number in reversed(numbers) if (cell := self.rows[number][place])}
                row[place] = cells.popitem()[1] if len(cells) == 1 else ""
                if cells:
                    differing[self.header[place]].update(numbers)
        conflicts = {
            name: self.problems(
                [number in numbers for number in range(len(keys))],
                f"an image is listed twice, with different values of {name}",
                shown,
            )[0]
            for name, numbers in differing.items()
            if name
        }
        return replace(self, rows=rows, lines=[self.lines[numbers[0]] for numbers in members.values()]), conflicts

    def unique_by(self, keys: Sequence[object]) -> "Table":
        """Without repeated rows. Rows that share a key but differ are an error."""
        table, conflicts = self.merged(keys, keys)
        for message in conflicts.values():
            raise InputError(message)
        return table


class NoHeader(InputError):
    """No line of a table has the required columns."""


def read_table(path: Path, required: Sequence[str | tuple[str, ...]], long_cells: bool = False) -> Table:
    """Read a Parquet, .xlsx or UTF-8 table.

    Its header is the first line, in any sheet or by any separator, with these columns.
    A tuple is one column's several names. `long_cells` may span lines.
    """
    spellings = [(names,) if isinstance(names, str) else names for names in required]
    for records, others in _readings(path):
        for _, header in islice(records, _LINES_BEFORE_HEADER):
            if all(set(map(_fold, names)) & set(map(_fold, header)) for names in spellings):
                table = _table(path, header, list(records), long_cells or path.suffix.lower() in (".xlsx", ".parquet"))
                return replace(table, other_sheets=others)
    wanted = ", ".join(names[0] for names in spellings)
    raise NoHeader(f"{path} has no header line with the column{'s' * (len(required) > 1)} {wanted}")


def read_any_table(path: Path) -> Table:
    """For a table whose columns are not known. Its header is the first line that is about as wide as most are."""
    found = []
    for records, _ in _readings(path):
        if start := [cells for _, cells in islice(records, 2 * _LINES_BEFORE_HEADER)]:
            width = Counter(len(cells) for cells in start).most_common(1)[0][0]
            filled = [list(filter(None, cells)) for cells in start]
            found.append((width, next(cells for cells in filled if 2 * len(cells) > max(map(len, filled)))))
    if not found:
        raise InputError(f"{path} is empty")
    return read_table(path, max(found, key=lambda one: one[0])[1])


def table_of(frame: Any, name: str) -> Table:
    """A DataFrame as a table."""
    (_, header), *records = _records(frame)
    return _table(Path(name), header, records, long_cells=True, unit="row")


def read_lines(path: Path) -> list[str]:
    """Those that hold anything, stripped."""
    return list(filter(None, map(str.strip, _text(path).splitlines())))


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


def _readings(path: Path) -> Iterable[tuple[Records, list[str]]]:
    """Each way to read it, with the names of the sheets that this leaves out."""
    if path.suffix.lower() == ".parquet":
        return [(_parquet(path), [])]
    return _sheets(path) if path.suffix.lower() == ".xlsx" else ((one, []) for one in _splittings(path))


def _parquet(path: Path) -> Records:
    import pandas as pd
    import pyarrow

    try:
        return _records(pd.read_parquet(path))
    except (pyarrow.ArrowException, OSError, ValueError):
        raise InputError(f"{path} is not a Parquet file, or is cut short") from None


def _records(frame: Any) -> Records:
    """A named index is a column too. A cell that is no single value, such as an image's bytes, is empty."""

    def shown(cell: Any) -> str:
        if isinstance(cell, float) and cell.is_integer():  # One gap turns a column of IDs into floats.
            return str(int(cell))
        return "" if cell is None or isinstance(cell, bytes | dict | list | np.ndarray) else str(cell).strip()

    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    elif frame.index.inferred_type == "string" and "file" not in frame.columns:
        frame = frame.rename_axis("index").reset_index(allow_duplicates=True)
    yield 0, [str(name).strip() for name in frame.columns]
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    yield from ((number, list(map(shown, row))) for number, row in enumerate(rows, 1))


def _splittings(path: Path) -> Iterator[Records]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    text = _text(path)
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        yield _filled(_numbered(reader, path))


def _numbered(reader: Any, path: Path) -> Records:
    try:
        yield from ((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read: {error}") from None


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


def _table(
    path: Path, header: list[str], records: list[tuple[int, list[str]]], long_cells: bool, unit: str = "line"
) -> Table:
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
    table = Table(path, header, rows, [line for line, _ in records], unit=unit)
    table.refuse([any(cells[width:]) for _, cells in records], "more cells than the header has columns")
    if not long_cells:
        table.refuse([any("\n" in cell for cell in row) for row in rows], "a cell spans lines, as after a stray quote")
    return table


def _plain(cell: str) -> str:
    return _fold(cell.replace("\\", "/").removeprefix("./"))


def _fold(name: str) -> str:
    return " ".join(name.replace("_", " ").split()).casefold()
