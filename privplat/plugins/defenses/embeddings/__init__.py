"""Vectors that were made elsewhere, with everything else that their file holds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from privplat import InputError, Stored, Vectors, hookimpl
from privplat.plugins.defenses.embeddings import arrays, readers, streams
from privplat.toolkit.in_memory import InMemory, PathOrData

_BARE = {".npy": arrays.npy, ".safetensors": arrays.safetensors_file}


def _not_a_list(value: Any) -> Any:
    if "." in str(value):
        raise ValueError("says whether the names are shared or private. Give their list as files=")
    return value


class Embeddings(Stored):
    """Audit stored vectors: an .npz, .npy, safetensors, CSV or Parquet file, or a folder of numbered shards."""

    name = "embeddings"
    positional = "file"

    file: PathOrData
    files: Path | None = None
    """For .npy and safetensors: the list of the images' names, if it is not found beside the vectors."""
    names: Annotated[Literal["shared", "private"], BeforeValidator(_not_a_list)] = "shared"
    """Whether those who get the vectors get their file names too."""
    order: Literal["shared", "private"] = "shared"
    """Whether they get the rows in this order."""
    columns: Literal["shared", "private"] = "shared"
    """Whether they get whatever else the file holds."""

    def in_batches(self) -> Iterator[Vectors]:
        if isinstance(self.file, InMemory) or not (batches := streams.of(self.file, self.files)):
            batches = iter([self.read()])
        return batches

    def read(self) -> Vectors:
        vectors = readers.in_memory(self.file.value) if isinstance(self.file, InMemory) else self._read(self.file)
        private = [name for name in ("names", "order", "columns") if self.parameters[name] == "private"]
        return replace(vectors, private=[*vectors.private, *private])

    def _read(self, path: Path) -> Vectors:
        if not path.exists():
            raise InputError(f"the embeddings file {path} does not exist")
        if path.is_file() and path.suffix.lower() in _BARE:
            return _BARE[path.suffix.lower()](path, self.files, shared=self.names == "shared")
        if self.files:
            raise InputError(f"{path} holds its own names: files= is for .npy and safetensors")
        if path.is_dir():
            return arrays.shards(path)
        if path.suffix.lower() not in readers.READERS:
            raise InputError(f"{path}: vectors are read from .npz, .npy, .safetensors, .csv, .xlsx or .parquet")
        return readers.READERS[path.suffix.lower()](path)


@hookimpl
def privplat_defenses() -> list[type[Stored]]:
    return [Embeddings]
