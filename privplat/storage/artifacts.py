"""The cache of step results: one folder for each key, holding .npy arrays and JSON. Nothing is pickled."""

import json
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privplat.errors import PrivplatError


@dataclass
class Artifact:
    arrays: dict[str, NDArray[Any]]
    meta: dict[str, Any] = field(default_factory=dict)


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def origin(self, key: str) -> dict[str, Any] | None:
        """When and where an entry was computed, or None if it is missing or a file of it has the wrong length."""
        folder = self._folder(key)
        try:
            index = json.loads((folder / "index.json").read_bytes())
            sizes = [(folder / f"{number}.npy").stat().st_size for number in range(len(index["arrays"]))]
            return index["origin"] if sizes == index["sizes"] else None
        except (OSError, ValueError, KeyError):
            return None

    def read(self, key: str) -> Artifact:
        """Arrays are mapped read-only, so they cost no memory until they are used."""
        folder = self._folder(key)
        try:
            index = json.loads((folder / "index.json").read_bytes())
            arrays = {
                name: np.load(folder / f"{number}.npy", mmap_mode="r", allow_pickle=False)
                for number, name in enumerate(index["arrays"])
            }
        except (OSError, ValueError) as error:
            raise PrivplatError(f"the cache entry {folder} cannot be read ({error}). Delete it and run again") from None
        return Artifact(arrays, index["meta"])

    def write(self, key: str, artifact: Artifact, origin: dict[str, Any]) -> None:
        """An entry appears whole or not at all."""
        folder = self._folder(key)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".writing-") as scratch:
                draft = Path(scratch, key)
                draft.mkdir(mode=0o700)
                sizes = []
                for number, array in enumerate(artifact.arrays.values()):
                    np.save(draft / f"{number}.npy", array, allow_pickle=False)
                    sizes.append((draft / f"{number}.npy").stat().st_size)
                index = {"arrays": list(artifact.arrays), "sizes": sizes, "meta": artifact.meta, "origin": origin}
                (draft / "index.json").write_text(json.dumps(index))
                if folder.exists() and self.origin(key) is None:
                    shutil.rmtree(folder)
                draft.rename(folder)
        except OSError as error:
            if self.origin(key) is None:  # Otherwise another run wrote the same entry first.
                raise PrivplatError(f"cannot write to the cache in {self.root}: {error}") from None

    def _folder(self, key: str) -> Path:
        return self.root / key[:2] / key
