"""Reads the names that go with a bare array of vectors, and whatever else their list holds."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from privplat import InputError, Vectors, some
from privplat.plugins.defenses.embeddings import readers
from privplat.plugins.defenses.embeddings.readers import NAME_COLUMNS, Array
from privplat.toolkit.files import find
from privplat.toolkit.tables import NoHeader, read_lines, read_table

SUFFIXES = (".txt", ".csv", ".tsv", ".json", ".parquet")
_WORDS = ("names", "files", "filenames", "paths", "ids")
_NOTHING = np.zeros((0, 0))


def beside(array: Path) -> Path:
    """The list with the array's own name, or else with a usual one."""
    stem, files = array.stem.casefold(), [one for end in SUFFIXES for one in find(array.parent, end, depth=0)]
    for stems in ([stem, *(f"{stem}{sign}{word}" for sign in "_-." for word in _WORDS)], _WORDS):
        if len(found := [file for file in files if file.stem.casefold() in stems]) > 1:
            raise InputError(f"{array}: its names could be in {some(found)}. Say which, with files=")
        if found:
            return found[0]
    raise InputError(
        f"{array} holds no file names. Save them beside it as {array.stem}.txt, one on each line, or give files=LIST"
    )


def read(path: Path, count: int, shared: bool) -> Vectors:
    """Without values. There must be `count` names. If the list is not `shared`, its other columns are not either."""
    if not path.is_file():
        raise InputError(f"the list of names {path} does not exist")
    listed = _read(path, count)
    if len(listed.files or ()) != count:
        raise InputError(f"{path} has {len(listed.files or ())} names, for {count} vectors")
    return listed if shared else Vectors(listed.files, _NOTHING)


def of_shards(paths: Sequence[Path], series: Sequence[Sequence[Array]]) -> Vectors:
    """Without values. Each file must have a row for each of its shard's in every series."""
    import pyarrow

    tables = [readers.parquet_table(path) for path in paths]
    for path, table, *arrays in zip(paths, tables, *series, strict=True):
        if wrong := [len(array) for array in arrays if len(array) != len(table)]:
            raise InputError(f"{path} has {len(table)} rows, for {wrong[0]} vectors")
    try:
        whole = pyarrow.concat_tables(tables, promote_options="permissive")
    except pyarrow.ArrowException:
        raise InputError(f"the Parquet files beside {paths[0]} have columns of different types") from None
    files, columns, unread = readers.arrow_columns(whole, paths[0])
    return Vectors(files, _NOTHING, unread, columns)


def _read(path: Path, count: int) -> Vectors:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        files, columns, unread = readers.arrow_columns(readers.parquet_table(path), path)
        return Vectors(files, _NOTHING, unread, columns)
    if suffix in (".json", ".npy"):
        try:
            names = np.load(path).tolist() if suffix == ".npy" else json.loads(path.read_text(encoding="utf-8-sig"))
        except (ValueError, EOFError):
            names = None
        if not isinstance(names, list) or not all(isinstance(name, str | bytes | int) for name in names):
            raise InputError(f"{path} must hold one list of names, as text")
        return Vectors(readers.as_names(names), _NOTHING)
    try:
        table = read_table(path, required=[NAME_COLUMNS], long_cells=True)
    except NoHeader:
        lines = [line.strip('"') for line in read_lines(path)]
        # A line too many is a header or a title if it is unlike the names in having no suffix, or no digit.
        odd = len(lines) == count + 1 and any(
            not any(map(test, lines[0])) and all(any(map(test, line)) for line in lines[1:])
            for test in (str.isdigit, ".".__eq__)
        )
        return Vectors(lines[odd:], _NOTHING)
    key = next(name for name in NAME_COLUMNS if name in table)
    others = {name: readers.read_text(cells) for name, cells in table.other_columns(key).items()}
    return Vectors(table[key], _NOTHING, [f"the sheet {name}" for name in table.other_sheets], others)
