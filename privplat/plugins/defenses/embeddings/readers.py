"""Reads each format of file whole: its vectors in their own type, and its other columns."""

import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privplat import InputError, Vectors
from privplat.plugins.defenses.embeddings import cells
from privplat.toolkit.tables import read_table

Array = NDArray[Any]

NAME_COLUMNS = ("file", "files", "filename")
VECTOR_COLUMNS = ("embedding", "embeddings", "vector", "vectors", "features")
MAX_BYTES = 8 * 2**30
LONGEST_NOTE = 100
"""A lone value of up to so many characters, such as a model's name, cannot tell of people one by one."""
_NUMBERED = re.compile(r"(.*?)\d+\W?")
_PANDAS_INDEX = "__index_level_0__"


def _npz(path: Path) -> Vectors:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            keys = [_column(arrays.files, wanted) for wanted in (NAME_COLUMNS, VECTOR_COLUMNS)]
            if keys[0] is None or keys[1] is None:
                raise InputError(f"{path} must hold the arrays files and embeddings, but holds {arrays.files}")
            files, values = _names(arrays[keys[0]].ravel().tolist()), arrays[keys[1]]
            others: dict[str, Array] = {}
            unread = [name for name in arrays.files if name not in keys]
            for name in list(unread):
                with suppress(ValueError):  # It holds Python objects.
                    others |= _by_row(name, np.asarray(arrays[name]), len(files))
                    unread.remove(name)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError):
        raise InputError(f"{path} is not an .npz file, or is cut short") from None
    except ValueError:
        raise InputError(
            f"{path} holds Python objects, which are never unpickled. Save the names as np.array(files, dtype=str), "
            "and the vectors as one array of numbers"
        ) from None
    return Vectors(files, values, unread, others)


def _by_row(name: str, array: Array, count: int) -> dict[str, Array]:
    if count in array.shape:
        array = np.moveaxis(array, array.shape.index(count), 0)
        return {f"{name}.{field}": array[field] for field in array.dtype.names or ()} or {name: array}
    if array.size <= 1 and len(str(array.tolist())) <= LONGEST_NOTE:
        return {}
    raise ValueError("it has no row for each vector")


def _parquet(path: Path) -> Vectors:
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path} is not a Parquet file, or is cut short") from None
    if (key := _column(table.column_names, (*NAME_COLUMNS, _PANDAS_INDEX))) is None:
        raise InputError(f"{path} has no column called file")
    columns = {name: _arrow_column(table[name]) for name in table.column_names if name != key}
    numeric = [name for name, one in columns.items() if one is not None and one.dtype.kind in "biuf"]
    chosen, main = _vector_columns(path, [name for name in columns if name != _PANDAS_INDEX], numeric)
    if not set(chosen) <= set(numeric):
        raise InputError(f"{path}: its vectors must all be numbers, and of one length")
    read = {name: column for name, column in columns.items() if column is not None}
    return _assembled(_names(table[key].to_pylist()), read, chosen, main, sorted(columns.keys() - read.keys()))


def _arrow_column(column: Any) -> Array | None:
    """None for what is neither numbers nor text, such as an image's bytes."""
    values = column.to_numpy()
    if values.dtype != object:
        return values
    if all(value is None or not isinstance(value, np.ndarray | bytes | dict | list) for value in values):
        return np.array(["" if value is None else str(value) for value in values])
    with suppress(ValueError, TypeError):
        stacked = np.stack(values)
        if (stacked := np.array(column.to_pylist()) if stacked.dtype == object else stacked).dtype.kind in "biufU":
            return stacked
    return None


def _table(path: Path) -> Vectors:
    table = read_table(path, required=[NAME_COLUMNS], long_cells=True)
    key = next(name for name in NAME_COLUMNS if name in table)
    texts = table.other_columns(key)
    nameless = {
        f"{place + 1} (no header)": column
        for place, header in enumerate(table.header)
        if not header and any(column := [row[place] for row in table.rows])
    }
    numeric = [name for name, column in (texts | nameless).items() if cells.holds_numbers(column)]
    # One such column is usually an index. Several are a vector whose header is missing.
    wide = [name for name in nameless if name in numeric and (len(nameless) > 1 or not texts)]
    wide = [name for name in wide if nameless[name] != list(map(str, range(len(table.rows))))]
    chosen, main = _vector_columns(path, list(texts), numeric, wide)
    columns = {}
    for name, column in (texts | nameless).items():
        try:
            columns[name] = cells.numbers(column if name in chosen else [cell or "nan" for cell in column])
        except cells.Unreadable as error:
            table.refuse(error.bad if name in chosen else [], error.problem, table[key])
            columns[name] = np.array(column)
    return _assembled(table[key], columns, chosen, main, [f"the sheet {name}" for name in table.other_sheets])


def _vector_columns(
    path: Path, names: Sequence[str], numeric: Sequence[str], nameless: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """A column of whole vectors, or numbered ones such as e0, e1, ..., or else all of numbers.

    With them come the main ones among them. The rest, such as `label1` and `label2`, are also scanned by name.
    """
    if whole := _column(names, VECTOR_COLUMNS):
        return [whole, *nameless], [whole, *nameless]
    numbers = set(numeric)
    stems = {name: match[1].casefold() for name in names if (match := _NUMBERED.fullmatch(name))}
    counts = Counter(stem for name, stem in stems.items() if name in numbers)
    if numbered := [name for name, stem in stems.items() if counts[stem] > 1]:
        ((widest, _),) = counts.most_common(1)
        return [*numbered, *nameless], [*(name for name in numbered if stems[name] == widest), *nameless]
    if chosen := [*(name for name in names if name in numbers and name.casefold() != "subject"), *nameless]:
        return chosen, chosen if len(chosen) == 1 else list(nameless)
    raise InputError(f"{path} has file names, but no columns of numbers")


def _assembled(
    files: Sequence[str],
    columns: Mapping[str, Array],
    chosen: Sequence[str],
    main: Sequence[str],
    unread: Sequence[str],
) -> Vectors:
    parts = [columns[name].reshape(len(files), -1) for name in chosen]
    if all(part.dtype.kind in "iu" and (part >= 0).all() for part in parts):
        parts = [part.astype(np.uint64) for part in parts]
    values, within = np.hstack(parts), set(main)
    # LocalWorker floats, a long integer loses its last bits, so it is kept among the others too.
    if values.dtype.kind == "f":
        within -= {
            name for name in main if columns[name].dtype.kind in "iu" and np.abs(columns[name] * 1.0).max() >= 2**53
        }
    return Vectors(files, values, unread, {name: column for name, column in columns.items() if name not in within})


def _column(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for one in wanted for name in names if name.strip().casefold() == one), None)


def _names(values: Sequence[object]) -> list[str]:
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


READERS: dict[str, Callable[[Path], Vectors]] = {".npz": _npz, ".parquet": _parquet}
READERS |= dict.fromkeys((".csv", ".tsv", ".txt", ".xlsx"), _table)
