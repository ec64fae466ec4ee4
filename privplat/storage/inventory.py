"""Tells which files in a cache's folder privplat wrote. With `--store .` the user's own can lie among them."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_SHARDS = "[0-9a-f][0-9a-f]"
_KEY_LENGTH = 64
_KEY = re.compile(f"[0-9a-f]{{{_KEY_LENGTH}}}")
_ENTRY_FILE = re.compile(r"index\.json|checksum|(0|[1-9][0-9]*)\.npy")


@dataclass(frozen=True)
class Item:
    """An entry, a pointer to one, or what a killed run left, which has no `key`."""

    key: str | None
    files: list[Path]
    folders: list[Path]

    def size(self) -> int:
        total = 0
        for file in self.files:
            with suppress(FileNotFoundError):  # A run has just renamed it.
                total += file.lstat().st_size
        return total

    def delete(self) -> None:
        """An index goes last, so that an entry is still recognised if this is interrupted."""
        for file in sorted(self.files, key=lambda file: file.name == "index.json"):
            file.unlink()
        for folder in sorted(self.folders, reverse=True):
            if not any(folder.iterdir()):
                folder.rmdir()


def inventory(root: Path, recorded: Collection[str]) -> list[Item]:
    """A name proves nothing: other programs name by hash too. An entry is ours by its index or its `recorded` key.

    Pointers come first, since they are recognised by their entries.
    """
    hashed = [path for path in root.glob(f"{_SHARDS}/*") if _is_key(path.name) and path.name[:2] == path.parent.name]
    entries, aliases = [], {}
    for folder in filter(_is_folder, hashed):
        index = _index(folder)
        if index or folder.name in recorded:
            entries.append(Item(folder.name, entry_files(folder), [folder]))
        if index:
            aliases[str(index["origin"].get("alias"))] = folder.name
    keys = {*recorded, *(entry.key for entry in entries)}
    pointers = []
    for file in filter(_is_file, hashed):
        if key := (target if (target := pointed_to(file)) in keys else aliases.get(file.name)):
            pointers.append(Item(key, [file], []))
    return [*pointers, *entries, *_leftovers(root)]


def entry_files(folder: Path) -> list[Path]:
    """Those of an entry's files that are its own. A damaged index no longer says how many arrays there are."""
    files = _named_as_ours(folder)
    if index := _index(folder):
        return [file for file in files if file.suffix != ".npy" or int(file.stem) < len(index["arrays"])]
    return files if any(file.name in ("index.json", "checksum", "0.npy") for file in files) else []


def pointed_to(pointer: Path) -> str:
    """The key that a pointer holds, or nothing."""
    with suppress(OSError, ValueError), pointer.open(encoding="ascii") as file:
        return key if _is_key(key := file.read(_KEY_LENGTH + 1)) else ""
    return ""


def _leftovers(root: Path) -> Iterator[Item]:
    for scratch in filter(_is_folder, root.glob(f"{_SHARDS}/.writing-*")):
        drafts = [one for one in filter(_is_folder, scratch.glob("*")) if _is_key(one.name) or one.name == "replaced"]
        folders = [scratch, *drafts]
        yield Item(None, [file for folder in folders for file in _named_as_ours(folder)], folders)
    for scratch in filter(_is_folder, root.glob(".workers-*")):
        paths = list(_tree(filter(_is_folder, scratch.glob("dask-scratch-space"))))
        yield Item(None, [path for path in paths if not _is_folder(path)], [scratch, *filter(_is_folder, paths)])


def _named_as_ours(folder: Path) -> list[Path]:
    return [file for file in folder.glob("*") if _ENTRY_FILE.fullmatch(file.name) and _is_file(file)]


def _tree(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        yield path
        yield from _tree(path.glob("*") if _is_folder(path) else ())


def _index(folder: Path) -> dict[str, Any] | None:
    """None unless it has the form that every version of privplat gives it."""
    with suppress(OSError, ValueError):
        index: Any = json.loads(file.read_bytes()) if _is_file(file := folder / "index.json") else None
        match index:
            case {"arrays": list(), "meta": dict(), "origin": {"seconds": _, "curves": _}}:
                return index
    return None


def _is_key(name: str) -> bool:
    return _KEY.fullmatch(name) is not None


# privplat makes no links.
def _is_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def _is_file(path: Path) -> bool:
    return not path.is_symlink() and path.is_file()
