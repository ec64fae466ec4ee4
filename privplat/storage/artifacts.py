"""The cache of step results: one folder for each key, holding .npy arrays and JSON. Nothing is pickled."""

import hashlib
import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from privplat.errors import PrivplatError, unwritable
from privplat.storage.inventory import entry_files, pointed_to

Origin = dict[str, Any]
"""How an entry was made. `inputs` and `weights` are checksums of what it was made from, and `content` of itself."""


@dataclass
class Artifact:
    arrays: dict[str, NDArray[Any]]
    meta: dict[str, Any] = field(default_factory=dict)


class Cache:
    def __init__(self, root: Path) -> None:
        self.root = root

    def origin(self, key: str) -> Origin | None:
        """None if the entry is missing, or if any byte of it has changed."""
        folder = self._path(key)
        try:
            text = (folder / "index.json").read_bytes()
            if (folder / "checksum").read_text() != xxhash.xxh3_128_hexdigest(text):
                return None
            index = json.loads(text)
            return index["origin"] if _content(folder, index) == index["origin"]["content"] else None
        except (OSError, ValueError):
            return None

    def read(self, key: str) -> Artifact:
        """Arrays are mapped read-only, so they cost no memory until they are used."""
        folder = self._path(key)
        try:
            index = json.loads((folder / "index.json").read_bytes())
            arrays = {
                name: np.load(folder / f"{number}.npy", mmap_mode="r", allow_pickle=False)
                for number, name in enumerate(index["arrays"])
            }
        except (OSError, ValueError) as error:
            raise PrivplatError(f"the cache entry {folder} cannot be read ({error}). Run again to remake it") from None
        return Artifact(arrays, index["meta"])

    def write(self, key: str, artifact: Artifact, origin: Origin) -> Origin:
        """An entry appears whole or not at all. Returns the origin of the one that stands, perhaps another run's."""
        folder = self._path(key)
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".writing-") as scratch:
                (draft := Path(scratch, key)).mkdir(mode=0o700)
                for number, array in enumerate(artifact.arrays.values()):
                    np.save(draft / f"{number}.npy", array, allow_pickle=False)
                index = {"arrays": list(artifact.arrays), "meta": artifact.meta}
                origin = origin | {"content": _content(draft, index)}
                (draft / "index.json").write_bytes(text := json.dumps(index | {"origin": origin}).encode())
                (draft / "checksum").write_text(xxhash.xxh3_128_hexdigest(text))
                if folder.exists():
                    if rival := self._made_like(key, origin):
                        return rival
                    _retire(folder, Path(scratch, "replaced"), draft)
                draft.rename(folder)
            if alias := origin.get("alias"):
                self._path(alias).parent.mkdir(exist_ok=True)
                self._path(alias).write_text(key)
        except OSError as error:
            if rival := self._made_like(key, origin):
                return rival
            raise unwritable(self.root, error) from None
        return origin

    def find(self, alias: str) -> tuple[Artifact, Origin] | None:
        """The latest entry whose origin gave this second key."""
        key = pointed_to(self._path(alias))
        origin = self.origin(key) if key else None
        return (self.read(key), origin) if origin and origin.get("alias") == alias else None

    def _made_like(self, key: str, ours: Origin) -> Origin | None:
        theirs = self.origin(key)
        return theirs if theirs and all(theirs.get(part) == ours.get(part) for part in ("inputs", "weights")) else None

    def _path(self, key: str) -> Path:
        return self.root / key[:2] / key


def _retire(entry: Path, place: Path, successor: Path) -> None:
    """Move an outdated entry to where it will be deleted. What someone else put in it goes to its successor."""
    entry.rename(place)
    if not place.is_symlink():
        for stranger in set(place.glob("*")) - set(entry_files(place)):
            if not (successor / stranger.name).exists():
                stranger.rename(successor / stranger.name)


def _content(folder: Path, index: dict[str, Any]) -> str:
    total = xxhash.xxh3_128(json.dumps([index["arrays"], index["meta"]]).encode())
    for number in range(len(index["arrays"])):
        with (folder / f"{number}.npy").open("rb") as file:
            hashlib.file_digest(file, lambda: total)
    return total.hexdigest()
