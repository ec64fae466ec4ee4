"""Reads each format of file whole: its vectors in their own type, and its other columns."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privplat import InputError, Vectors
from privplat.plugins.defenses.embeddings import cells
from privplat.toolkit.tables import read_table

Array = NDArray[Any]

NAME_COLUMNS = ("file", "files", "filename", "image_path", "path")
VECTOR_COLUMNS = ("embedding", "embeddings", "vector", "vectors", "features")
MAX_BYTES = 8 * 2**30
LONGEST_NOTE = 100
"""A note of up to so many characters, such as a model's or the classes' names, cannot tell of people one by one."""
_NUMBERED = re.compile(r"(.*?)\d+\W?")
_PANDAS_INDEX = "__index_level_0__"
_SCHEMAS = (b"pandas", b"ARROW:", b"huggingface", b"org.apache.")


def _npz(path: Path) -> Vectors:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            keys = npz_keys(arrays.files, path)
            files, values = as_names(arrays[keys[0]].ravel().tolist()), arrays[keys[1]]
            others: dict[str, Array] = {}
            unread = [name for name in arrays.files if name not in keys]
            for name in list(unread):
                with suppress(ValueError):  # It holds Python objects.
                    others |= by_row(name, np.asarray(arrays[name]), len(files))
                    unread.remove(name)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError):
        raise InputError(f"{path} is not an .npz file, or is cut short") from None
    except ValueError:
        raise InputError(
            f"{path} holds Python objects, which are never unpickled. Save the names as np.array(files, dtype=str), "
            "and the vectors as one array of numbers"
        ) from None
    return Vectors(files, values, unread, others)


def npz_keys(held: Sequence[str], path: Path) -> tuple[str, str]:
    """Which of an .npz file's arrays are the names and the vectors."""
    files, values = (column_named(held, wanted) for wanted in (NAME_COLUMNS, VECTOR_COLUMNS))
    if files is None or values is None:
        raise InputError(f"{path} must hold the arrays files and embeddings, but holds {held}")
    return files, values


def by_row(name: str, array: Array, count: int) -> dict[str, Array]:
    if count in array.shape:
        array = np.moveaxis(array, array.shape.index(count), 0)
        return {f"{name}.{field}": array[field] for field in array.dtype.names or ()} or {name: array}
    if array.size <= LONGEST_NOTE and len(str(array.tolist())) <= LONGEST_NOTE:
        return {}
    raise ValueError("it has no row for each vector")


def in_memory(value: Any) -> Vectors:
    """A DataFrame's names are a column, or its index. Rows that have none are in the order of the dataset's table."""
    if isinstance(value, Vectors | np.ndarray):
        return value if isinstance(value, Vectors) else Vectors(None, value)
    import pyarrow

    frame, where = value.rename(columns=str), Path("the DataFrame")
    counted = list(frame.index) == list(range(len(frame))) and frame.index.name is None
    nameless = column_named(list(frame.columns), NAME_COLUMNS) is None
    if nameless:
        frame = frame.assign(file=frame.index.astype(str))
    try:
        table = pyarrow.Table.from_pandas(frame, preserve_index=False)
    except (pyarrow.ArrowException, ValueError) as error:
        raise InputError(
            f"{where} must hold numbers, lists of numbers or text, in columns of their own: {error}"
        ) from None
    vectors = of_arrow(table, where)
    return replace(vectors, files=None) if nameless and counted else vectors


def _parquet(path: Path) -> Vectors:
    return of_arrow(parquet_table(path), path)


def parquet_table(path: Path) -> Any:
    import pyarrow
    from pyarrow import parquet

    try:
        return parquet.read_table(path)
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path} is not a Parquet file, or is cut short") from None


def arrow_columns(table: Any, path: Path) -> tuple[list[str], dict[str, Array], list[str]]:
    """Its names, its other columns, and what cannot be read."""
    if (key := column_named(table.column_names, (*NAME_COLUMNS, _PANDAS_INDEX))) is None:
        raise InputError(f"{path} has no column called file")
    notes = (table.schema.metadata or {}).items()
    unread = [
        f"the note {name!r}" for name, note in notes if len(note) > LONGEST_NOTE and not name.startswith(_SCHEMAS)
    ]
    columns = {name: _arrow_column(table[name]) for name in table.column_names if name != key}
    read = {name: column for name, column in columns.items() if column is not None}
    return as_names(table[key].to_pylist()), read, [*unread, *sorted(columns.keys() - read.keys())]


def of_arrow(table: Any, path: Path) -> Vectors:
    files, columns, unread = arrow_columns(table, path)
    widths = {name: one[0].size for name, one in columns.items() if one.dtype.kind in "biuf"}
    names = [name for name in table.column_names if (name in columns or name in unread) and name != _PANDAS_INDEX]
    chosen = _vector_columns(path, names, widths)
    if not set(chosen) <= widths.keys():
        raise InputError(f"{path}: its vectors must all be numbers, and of one length")
    return _assembled(files, columns, chosen, unread)


def _arrow_column(column: Any) -> Array | None:
    """None for what is neither numbers nor text, such as an image's bytes."""
    # Left as a dictionary, a column's gaps would be filled with one of its values.
    values = (column.cast(column.type.value_type) if hasattr(column.type, "index_type") else column).to_numpy()
    if values.dtype != object or not len(values):
        return values if len(values) else None
    if not any(isinstance(value, np.ndarray | bytes | dict | list) for value in values):
        return read_text(["" if value is None else str(value) for value in values])
    with suppress(ValueError, TypeError):
        stacked = np.stack(values)
        if (stacked := np.array(column.to_pylist()) if stacked.dtype == object else stacked).dtype.kind in "biufU":
            return stacked
    return None


def read_text(column: Sequence[str]) -> Array:
    """As numbers, with NaN for a gap, or else as it is."""
    try:
        return cells.numbers([cell or "nan" for cell in column])
    except cells.Unreadable:
        return np.array(column)


def _table(path: Path) -> Vectors:
    table = read_table(path, required=[NAME_COLUMNS], long_cells=True)
    key = next(name for name in NAME_COLUMNS if name in table)
    texts = table.other_columns(key)
    nameless = {
        f"{place + 1} (no header)": column
        for place, header in enumerate(table.header)
        if not header and any(column := [row[place] for row in table.rows])
    }
    widths = {name: width for name, column in (texts | nameless).items() if (width := cells.width(column))}
    # One such column is usually an index. Several are a vector whose header is missing.
    wide = [name for name in nameless if name in widths and (len(nameless) > 1 or not texts)]
    wide = [name for name in wide if nameless[name] != list(map(str, range(len(table.rows))))]
    chosen = _vector_columns(path, list(texts), widths, wide)
    columns, within = {}, set(chosen)
    for name, column in (texts | nameless).items():
        try:
            columns[name] = cells.numbers(column) if name in within else read_text(column)
        except cells.Unreadable as error:
            table.refuse(error.bad, error.problem, table[key])
    return _assembled(table[key], columns, chosen, [f"the sheet {name}" for name in table.other_sheets])


def _vector_columns(
    path: Path, names: Sequence[str], widths: Mapping[str, int], nameless: Sequence[str] = ()
) -> list[str]:
    """The column that is named for them, or else the widest of lists or of numbered columns, or else all of numbers.

    `widths` has how many numbers there are in a cell of each column that holds numbers.
    """
    if whole := column_named(names, VECTOR_COLUMNS):
        return [whole, *nameless]
    families: dict[object, list[str]] = defaultdict(list)
    for name in names:
        numbered = _NUMBERED.fullmatch(name)
        families[(numbered[1].casefold(),) if numbered else name].append(name)
    widest = max(families.values(), key=lambda family: sum(widths.get(name, 0) for name in family), default=[])
    if sum(widths.get(name, 0) for name in widest) > 1:
        return [*widest, *nameless]
    if chosen := [*nameless] or [name for name in names if name in widths and name.casefold() != "subject"]:
        return chosen
    raise InputError(f"{path} has file names, but no columns of numbers")


def _assembled(
    files: Sequence[str], columns: Mapping[str, Array], chosen: Sequence[str], unread: Sequence[str]
) -> Vectors:
    parts = [columns[name].reshape(len(files), -1) for name in chosen]
    if all(part.dtype.kind in "iu" and (part >= 0).all() for part in parts):
        parts = [part.astype(np.uint64) for part in parts]
    values, others = np.hstack(parts), {name: columns[name] for name in columns.keys() - set(chosen)}
    # Beside floats, a long integer loses its last bits, so it is kept among the others too.
    for name in chosen if values.dtype.kind == "f" else ():
        if columns[name].dtype.kind in "iu" and np.abs(columns[name] * 1.0).max() >= 2**53:
            others[name] = columns[name]
    header = chosen if values.shape[1] == len(chosen) else ()
    return Vectors(files, values, unread, {name: others[name] for name in columns if name in others}, header=header)


def column_named(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for one in wanted for name in names if name.strip().casefold() == one), None)


def as_names(values: Sequence[object]) -> list[str]:
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


READERS: dict[str, Callable[[Path], Vectors]] = {".npz": _npz, ".parquet": _parquet}
READERS |= dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx"), _table)
