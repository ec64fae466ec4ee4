"""Reads a user's table, and tells which of its columns hold the files and the subject."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from privplat import InputError, unknown
from privplat.toolkit.files import SUFFIXES
from privplat.toolkit.locating import ImageFolder
from privplat.toolkit.tables import NoHeader, Table, read_any_table, read_table

NAMES = {
    "file": ("file", "filename", "file name", "file path", "filepath", "path", "image", "image path", "image name"),
    "subject": ("subject", "subject id", "patient", "patient id", "patientid", "person", "person id", "identity"),
}
BLANK = ("", "na", "n/a", "#n/a", "nan", "null", "-", "?", "unknown", "missing")
_NOT_PHOTOS = re.compile(r"mask|seg|thumb", re.IGNORECASE)
_SAMPLE = 50


class Unclear(InputError):
    """The user must say what a column is. `columns` are values of --column that may do."""

    def __init__(self, message: str, columns: Sequence[str]) -> None:
        super().__init__(message)
        self.columns = list(columns)


def read(path: Path, headers: Sequence[str]) -> Table:
    """`headers` are those of its files, if the user gave any."""
    try:
        return read_table(path, required=headers or [NAMES["file"]])
    except NoHeader:
        return read_any_table(path)


def file_headers(table: Table, given: Sequence[str], taken: Sequence[str], folder: ImageFolder | None) -> list[str]:
    """The user's, or else the one with a common name. `taken` are the columns that the user calls something else."""
    require(table, given)
    if given:
        return list(given)
    if len(found := _common(table, "file", taken)) == 1:
        return found
    likely = _naming_images(table, found or [name for name in table.header if name], folder)
    likely = [f"file={table.spelled(name)}" for name in likely[: 1 if found else None]]
    if found:
        raise Unclear(f"{table.path}: {' or '.join(found)} could be the file. Say which: --column file=...", likely)
    raise Unclear(
        f"{table.path} has no header line with the column file. Say which of its columns "
        f"({', '.join(filter(None, table.header[:20]))}) names the images: --column file=...",
        likely,
    )


def renamed(table: Table, given: Mapping[str, str], files: Sequence[str]) -> tuple[Table, list[str]]:
    """With notes. A patient_id column that passed for a label would put one person on both sides, so it is known."""
    require(table, given.values())
    for name, header in given.items():  # A copy, since a column can serve twice.
        table = table.with_column(f"\0{name}", table[header])
    found = [] if "subject" in map(str.casefold, given) else _common(table, "subject", [*given.values(), *files])
    if len(found) > 1:
        fewest = min(found, key=lambda name: len(set(table[name])))
        message = f"{table.path}: {' or '.join(found)} could be the subject. Say which: --column subject=..."
        raise Unclear(message, [f"subject={table.spelled(fewest)}"])
    names = dict.fromkeys(given.values(), "") | {f"\0{name}": name for name in given} | dict.fromkeys(found, "subject")
    return table.renamed(names), [f"The column {name} is read as the subject." for name in found if name != "subject"]


def one_file_each(table: Table, names: Sequence[Sequence[str]]) -> Table:
    """A row for each of the `names` of each row, in the column `file`. A row with none stays, with an empty name."""
    spread = [(number, name) for number, own in enumerate(names) for name in own or [""]]
    table = replace(table, rows=[table.rows[n] for n, _ in spread], lines=[table.lines[n] for n, _ in spread])
    return table.with_column("file", [name for _, name in spread])


def file_names(table: Table, headers: Sequence[str]) -> list[list[str]]:
    """Those in each row. A patient with one eye has one."""
    rows = zip(*(table[header] for header in headers), strict=True)
    return [[_posix(name) for name in row if name.casefold() not in BLANK] for row in rows]


def require(table: Table, headers: Iterable[str]) -> None:
    for header in headers:
        if header not in table:
            raise unknown(f"column of {table.path.name}", header, filter(None, table.header))


def has_file_column(table: Table) -> bool:
    return bool(_common(table, "file", ()))


def _common(table: Table, role: str, taken: Iterable[str]) -> list[str]:
    others = {table.spelled(header) for header in taken if header in table}
    found = [name for name in NAMES[role] if name in table and table.spelled(name) not in others]
    return [role] if role in found else found


def _naming_images(table: Table, headers: Sequence[str], folder: ImageFolder | None) -> list[str]:
    """The columns whose cells are found as images, or else look like their names. Each must name other images."""
    samples = {
        name: list(map(_posix, filter(None, table[name][:: 1 + len(table.rows) // _SAMPLE]))) for name in headers
    }
    samples = {name: cells for name, cells in samples.items() if 2 * len(set(cells)) > len(cells)}
    found: dict[str, set[object]] = {}
    for name, cells in samples.items() if folder else ():
        assert folder is not None
        located = folder.locate(cells)
        found[name] = {*located.images.values(), *(paths[0] for paths in located.ambiguous.values())}
    if not any(found.values()):
        found = {name: {cell for cell in cells if cell.lower().endswith(SUFFIXES)} for name, cells in samples.items()}
    most, chosen = max(map(len, found.values()), default=0), list[str]()
    for name in sorted(found, key=lambda name: -len(found[name])):
        if (
            2 * len(found[name]) > most
            and not _NOT_PHOTOS.search(name)
            and all(found[name] != found[n] for n in chosen)
        ):
            chosen.append(name)
    return [name for name in headers if name in chosen]


def _posix(name: str) -> str:
    return posixpath.normpath(name.replace("\\", "/"))
