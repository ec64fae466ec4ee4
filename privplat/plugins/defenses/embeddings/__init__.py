"""Vectors that were made elsewhere, with everything else that their file holds."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from privplat import InputError, Stored, Vectors, hookimpl
from privplat.plugins.defenses.embeddings.readers import READERS


class Embeddings(Stored):
    """Audit stored vectors: an .npz with `files` and `embeddings`, or a CSV or Parquet table with a `file` column."""

    name = "embeddings"
    positional = "file"

    file: Path
    names: Literal["shared", "private"] = "shared"
    """Whether those who get the vectors get their file names too."""
    order: Literal["shared", "private"] = "shared"
    """Whether they get the rows in this order."""

    def read(self) -> Vectors:
        if not self.file.is_file():
            raise InputError(f"the embeddings file {self.file} does not exist")
        if self.file.suffix.lower() not in READERS:
            raise InputError(f"{self.file}: vectors are read, with their file names, from .npz, .csv or .parquet")
        private = [name for name in ("names", "order") if self.parameters[name] == "private"]
        return replace(READERS[self.file.suffix.lower()](self.file), private=private)


@hookimpl
def privplat_defenses() -> list[type[Stored]]:
    return [Embeddings]
