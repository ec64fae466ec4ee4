"""Reads the names and vectors of a large file a batch at a time, and nothing else of it."""

import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from privplat import InputError, Vectors
from privplat.plugins.defenses.embeddings import arrays, name_lists, readers

BATCH_BYTES, PARQUET_ROWS = 2**24, 4096


def of(path: Path, names: Path | None) -> Iterator[Vectors] | None:
    """None for a format that can only be read whole."""
    if path.is_dir():
        return _shards(path)
    reader = {".npz": _npz, ".npy": lambda path: _npy(path, names), ".parquet": _parquet}.get(path.suffix.lower())
    return reader(path) if reader and path.is_file() else None


def _npy(path: Path, names: Path | None) -> Iterator[Vectors]:
    with path.open("rb") as file:
        shape, fortran, dtype = _header(file, path)
        listed = name_lists.read(names or name_lists.beside(path), shape[0], shared=False)
        yield from _rows(file, shape, fortran, dtype, listed.files or (), path)


def _shards(folder: Path) -> Iterator[Vectors]:
    series, metadata, _ = arrays.shard_files(folder)
    for number, file in sorted(next(iter(series.values())).items()):
        yield from _npy(file, metadata[number])


def _npz(path: Path) -> Iterator[Vectors]:
    try:
        with np.load(path, allow_pickle=False) as archive:
            files, values = readers.npz_keys(archive.files, path)
            names = readers.as_names(archive[files].ravel().tolist())
            with archive.zip.open(f"{values}.npy") as file:
                yield from _rows(file, *_header(file, path), names, path)
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError, TypeError, KeyError):
        raise InputError(f"{path} is not an .npz file of text and numbers, or is cut short") from None


def _parquet(path: Path) -> Iterator[Vectors]:
    import pyarrow
    from pyarrow import parquet

    try:
        with parquet.ParquetFile(path, buffer_size=BATCH_BYTES, pre_buffer=False) as file:
            for batch in file.iter_batches(PARQUET_ROWS):
                yield readers.of_arrow(pyarrow.Table.from_batches([batch]), path)
    except (pyarrow.ArrowException, OSError):
        raise InputError(f"{path} is not a Parquet file, or is cut short") from None


def _header(file: IO[bytes], path: Path) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    try:
        first = np.lib.format.read_magic(file) == (1, 0)
        shape, fortran, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
            file
        )
    except ValueError:
        raise InputError(f"{path} does not hold a NumPy array") from None
    if dtype.kind not in "biuf" or not shape or 0 in shape:
        raise InputError(f"{path}: the vectors must be real numbers [N, D], not {dtype} {list(shape)}")
    return shape, fortran, dtype


def _rows(
    file: IO[bytes],
    shape: tuple[int, ...],
    fortran: bool,
    dtype: np.dtype[np.generic],
    names: Sequence[str],
    path: Path,
) -> Iterator[Vectors]:
    if len(names) != shape[0]:
        raise InputError(f"{path} has {len(names)} file names, but vectors of shape {list(shape)}")
    size = dtype.itemsize * int(np.prod(shape[1:]))
    step = len(names) if fortran else max(1, BATCH_BYTES // size)  # In Fortran's order a row is spread over the file.
    for start in range(0, len(names), step):
        part = names[start : start + step]
        if len(data := file.read(len(part) * size)) < len(part) * size:
            raise InputError(f"{path} is cut short")
        yield Vectors(part, np.frombuffer(data, dtype).reshape((len(part), *shape[1:]), order="F" if fortran else "C"))
