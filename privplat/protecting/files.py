"""Which photos to read, and where their results go. Nothing here can replace a file."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from privplat.core.data.images import SUFFIXES
from privplat.errors import InputError, some
from privplat.toolkit.files import files_below, is_litter, is_photo


def inputs(paths: Iterable[Path], out: Path) -> tuple[list[Path], list[Path]]:
    """The photos, each once, and the other files. A folder stands for all below it, but for `out` inside it."""
    found: dict[Path, Path] = {}
    skipped = []
    for path in paths:
        if path.is_dir():
            inside = out.resolve() != path.resolve() and out.resolve().is_relative_to(path.resolve())
            below = [
                file for file in files_below(path) if not (inside and file.resolve().is_relative_to(out.resolve()))
            ]
            photos = sorted(filter(is_photo, below))
            skipped += sorted(set(below) - set(photos))
            if not photos:
                raise InputError(f"{path} holds no photos")
        else:
            named = path.suffix.lower() in SUFFIXES and not path.name.startswith("._")
            photos = [] if is_litter(path.name) and not named else [path]  # A shell's * brings litter along.
        for photo in photos:
            found.setdefault(photo.resolve(), photo)
    if not any(photo.exists() for photo in found):
        raise InputError(f"there is no photo to protect: {some(list(found.values())) or 'name one'}")
    return list(found.values()), skipped


def require_folder(folder: Path) -> None:
    """That it is there or can be made, before any time is spent."""
    existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise InputError(f"cannot write to {folder}: {existing} is not a folder that you can write to")


def require_new(file: Path) -> None:
    if os.path.lexists(file):
        raise InputError(f"{file} exists, and is never overwritten. Remove it, or choose another name")
    require_folder(file.parent)


@contextmanager
def new_file(file: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Raises FileExistsError rather than replace anything, and leaves no part of a file behind."""
    file.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0), mode)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
    except BaseException:
        file.unlink()
        raise


def write_new(file: Path, data: bytes, mode: int = 0o666) -> None:
    with new_file(file, mode) as stream:
        stream.write(data)


def write_beside_others(folder: Path, stem: str, suffix: str, data: bytes) -> Path:
    """As stem.png, or else the first free one of stem-2.png, stem-3.png, ..."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in itertools.count(1):
        try:
            write_new(file := folder / f"{stem}{f'-{number}' * (number > 1)}{suffix}", data)
        except FileExistsError:
            continue
        break
    return file
