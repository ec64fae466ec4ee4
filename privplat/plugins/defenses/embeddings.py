"""Reads vectors that were made elsewhere."""

import re
import zipfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privplat import Defense, InputError, Stored, Vectors, hookimpl
from privplat.toolkit.tables import Table, read_table

NAME_COLUMNS = ("file", "files", "filename")
VECTOR_COLUMNS = ("embedding", "embeddings", "vector", "vectors", "features")
MAX_BYTES = 8 * 2**30
_NUMBERED = re.compile(r"(.*?)\d+\W?")


class Embeddings(Stored):
    """Audit stored vectors: an .npz with `files` and `embeddings`, or a CSV or Parquet table with a `file` column."""

    name = "embeddings"
    positional = "file"

    file: Path

    def read(self) -> Vectors:
        readers = {".npz": _npz, ".parquet": _parquet, ".csv": _csv, ".tsv": _csv, ".txt": _csv, ".xlsx": _csv}
        if not self.file.is_file():
            raise InputError(f"the embeddings file {self.file} does not exist")
        if self.file.suffix.lower() not in readers:
            raise InputError(f"{self.file}: vectors are read, with their file names, from .npz, .csv or .parquet")
        return readers[self.file.suffix.lower()](self.file)


def _npz(path: Path) -> Vectors:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB")
        with np.load(path, allow_pickle=False) as arrays:
            keys = [_column(arrays.files, wanted) for wanted in (NAME_COLUMNS, VECTOR_COLUMNS)]
            if keys[0] is None or keys[1] is None:
                raise InputError(f"{path} must hold the arrays files and embeddings, but holds {arrays.files}")
            files, values = arrays[keys[0]], arrays[keys[1]]
            others = [name for name in arrays.files if name not in keys]
    except (zipfile.BadZipFile, OSError, EOFError):
        raise InputError(f"{path} is not an .npz file, or is cut short") from None
    except ValueError:
        raise InputError(
            f"{path} holds Python objects, which are never unpickled. Save the names as np.array(files, dtype=str), "
            "and the vectors as one array of numbers"
        ) from None
    return Vectors(_names(files.ravel().tolist()), values, others)


def _parquet(path: Path) -> Vectors:
    import pyarrow
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path} is not a Parquet file, or is cut short") from None
    # pandas saves an index with no name under this one.
    if (key := _column(table.column_names, (*NAME_COLUMNS, "__index_level_0__"))) is None:
        raise InputError(f"{path} has no column called file")
    columns, others = _vector_columns(
        path, [name for name in table.column_names if name not in (key, "__index_level_0__")]
    )
    try:
        parts = [np.stack(table[name].to_numpy()).astype(np.float64).reshape(len(table), -1) for name in columns]
    except (ValueError, TypeError):
        raise InputError(f"{path}: its vectors must all be numbers, and of one length") from None
    return Vectors(_names(table[key].to_pylist()), np.hstack(parts), others)


def _csv(path: Path) -> Vectors:
    table = read_table(path, required=[NAME_COLUMNS], long_cells=True)
    key = next(name for name in NAME_COLUMNS if name in table)
    columns, others = _vector_columns(path, list(table.other_columns(key)))
    rows = [_numbers(cells) for cells in zip(*(table[name] for name in columns), strict=True)]
    return Vectors(table[key], _stacked(table, table[key], rows), others)


def _numbers(cells: Sequence[str]) -> NDArray[Any] | None:
    """A cell holds one number, perhaps with a decimal comma, or a lone cell a whole list."""
    listed = len(cells) == 1 and not re.fullmatch(r"-?\d+,\d+", cells[0])
    words = re.findall(r"[^\s,;\[\]()]+", cells[0]) if listed else [cell.replace(",", ".") for cell in cells]
    try:
        return np.array(words, dtype=np.float64)
    except ValueError:
        return None


def _stacked(table: Table, files: Sequence[str], rows: Sequence[NDArray[Any] | None]) -> NDArray[Any]:
    table.refuse([row is None for row in rows], "the vector has a cell that is empty or not a number", files)
    vectors = [row for row in rows if row is not None]
    ((usual, _),) = Counter(map(len, vectors)).most_common(1)
    table.refuse([len(row) != usual for row in vectors], f"the vector does not have {usual} numbers", files)
    return np.stack(vectors)


def _vector_columns(path: Path, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """A column of whole vectors, or numbered ones such as e0, e1, ..., or else all. And the others."""
    stems = {name: match[1].casefold() for name in names if (match := _NUMBERED.fullmatch(name))}
    counts = Counter(stems.values())
    whole = _column(names, VECTOR_COLUMNS)
    chosen = [whole] if whole else [name for name, stem in stems.items() if counts[stem] > 1]
    chosen = chosen or [name for name in names if name.casefold() != "subject"]
    if not chosen:
        raise InputError(f"{path} has file names, but no columns of numbers")
    return chosen, sorted(set(names) - set(chosen))


def _column(names: Sequence[str], wanted: Sequence[str]) -> str | None:
    return next((name for one in wanted for name in names if name.strip().casefold() == one), None)


def _names(values: Sequence[object]) -> list[str]:
    return [value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in values]


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Embeddings]
