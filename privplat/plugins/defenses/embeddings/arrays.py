"""Reads the formats that hold bare arrays, whose names stand elsewhere: .npy, numbered shards and safetensors."""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from privplat import InputError, Vectors
from privplat.plugins.defenses.embeddings import name_lists
from privplat.plugins.defenses.embeddings.readers import (
    LONGEST_NOTE,
    MAX_BYTES,
    NAME_COLUMNS,
    VECTOR_COLUMNS,
    Array,
    by_row,
    column_named,
)
from privplat.toolkit.files import files_below

SHARDS = "img_emb"
"""clip-retrieval's folder of them. Its others are `text_emb`, `metadata` and `stats`."""
_NUMBERED = re.compile(r"(.*?)(\d+)\.(npy|parquet)", re.IGNORECASE)


def npy(path: Path, names: Path | None, shared: bool) -> Vectors:
    values = _array(path)
    return replace(name_lists.read(names or name_lists.beside(path), len(values), shared), values=values)


def shard_files(folder: Path) -> tuple[dict[str, dict[int, Path]], dict[int, Path], list[str]]:
    """Each series of .npy files by number, the vectors' first; the Parquet files by number; and all other files."""
    root = folder.resolve().parent if folder.resolve().name == SHARDS else folder
    series: dict[tuple[str, str], dict[int, Path]] = {}
    unread = []
    for file in sorted(files_below(root)):
        if found := _NUMBERED.fullmatch(name := file.relative_to(root).as_posix()):
            series.setdefault((found[1], found[3].lower()), {})[int(found[2])] = file
        elif not name.startswith("stats/"):
            unread.append(name)
    arrays, tables = ({name: one for (name, end), one in series.items() if end == kind} for kind in ("npy", "parquet"))
    main = [name for name in arrays if len(arrays) == 1 or SHARDS in name]
    if len(main) != 1 or len(tables) != 1:
        raise InputError(
            f"{root} must hold one series of numbered .npy shards and one of Parquet files, such as "
            f"{SHARDS}/{SHARDS}_0.npy and metadata/metadata_0.parquet"
        )
    (metadata,) = tables.values()
    for name, files in arrays.items():
        if lacking := sorted(files.keys() ^ metadata.keys()):
            raise InputError(f"{root}: shard {lacking[0]} must have both its {name}*.npy and its Parquet file")
    return {main[0]: arrays[main[0]]} | arrays, metadata, unread


def shards(root: Path) -> Vectors:
    """Each numbered .npy goes with the Parquet file that has its number."""
    arrays, metadata, unread = shard_files(root)
    main = next(iter(arrays))
    if sum(file.stat().st_size for files in arrays.values() for file in files.values()) > MAX_BYTES:
        raise InputError(f"{root} holds more than {MAX_BYTES >> 30} GiB of vectors. Audit some of its shards")
    parts = {name: [_array(files[number]) for number in sorted(files)] for name, files in arrays.items()}
    listed = name_lists.of_shards([metadata[number] for number in sorted(metadata)], list(parts.values()))
    try:
        whole = {name: np.concatenate(own) for name, own in parts.items()}
    except ValueError:
        raise InputError(f"{root}: its shards have vectors of different widths") from None
    others = {name.strip("_").rpartition("/")[2]: array for name, array in whole.items() if name != main}
    return replace(listed, values=whole[main], others={**listed.others, **others}, left_out=[*listed.left_out, *unread])


def safetensors_file(path: Path, names: Path | None, shared: bool) -> Vectors:
    """One matrix, with its names in the header or in a list, or else one tensor for each image, called by its name."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 30} GiB")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = dict(file.metadata() or {})
            kinds = {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118  (It is no dict.)
        if "privplat" in notes:
            raise InputError(f"{path} is a saved defense, and holds no vectors")
        tensors = _tensors(path, by_torch=any(kind.startswith(("BF", "F8")) for kind in kinds))
    except (safetensors.SafetensorError, OSError):
        raise InputError(f"{path} is not a safetensors file, or is cut short") from None
    key = column_named(list(tensors), VECTOR_COLUMNS) or (next(iter(tensors)) if len(tensors) == 1 else None)
    stated = column_named(list(notes), (*NAME_COLUMNS, "names"))
    unread = [f"the note {name!r}" for name, note in notes.items() if len(note) > LONGEST_NOTE and name != stated]
    if key is None:
        if len({one.shape for one in tensors.values()}) != 1:
            raise InputError(f"{path} must hold a tensor called embeddings, or one of one shape for each image")
        # Its writer sorts the tensors, so their order tells no more than their names.
        return Vectors(list(tensors), np.stack(list(tensors.values())), unread, private=["order"])
    values = np.atleast_1d(tensors.pop(key))
    if stated and names is None:
        listed = Vectors(_listed(notes[stated]), values)
    else:
        listed = name_lists.read(names or name_lists.beside(path), len(values), shared)
    others = dict(listed.others)
    for name, tensor in tensors.items():
        try:
            others |= by_row(name, tensor, len(values))
        except ValueError:
            unread.append(name)
    return replace(listed, values=values, others=others, left_out=[*listed.left_out, *unread])


def _tensors(path: Path, by_torch: bool) -> dict[str, Array]:
    """NumPy has no bfloat16."""
    with safetensors.safe_open(path, "pt" if by_torch else "numpy") as file:
        tensors: dict[str, Any] = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if not by_torch:
        return tensors
    return {
        name: (one.float() if one.itemsize < 4 and one.is_floating_point() else one).numpy()
        for name, one in tensors.items()
    }


def _listed(note: str) -> list[str]:
    try:
        return [str(name) for name in json.loads(note)] if note.startswith("[") else note.splitlines()
    except ValueError:
        raise InputError("the names in a safetensors header must be a JSON list, or one on each line") from None


def _array(path: Path) -> Array:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES >> 30} GiB")
    try:
        # Mapped first, so that a header which claims more than the file holds takes no memory.
        return np.atleast_1d(np.array(np.lib.format.open_memmap(path, "r")))
    except (ValueError, OSError):
        raise InputError(
            f"{path} is cut short, or is not one .npy array of numbers. Objects are never unpickled"
        ) from None
