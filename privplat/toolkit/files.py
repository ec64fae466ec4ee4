"""Finding a dataset's files, and fetching those that may be downloaded."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import huggingface_hub

from privplat.core.data import dicom, images
from privplat.errors import InputError

SUFFIXES = images.SUFFIXES
RETRY_SECONDS = 600
_failures: dict[object, tuple[float, str]] = {}


class Unavailable(InputError):
    """A file could not be downloaded."""


def find(root: Path, name: str, depth: int) -> list[Path]:
    """Files in `root`, or up to `depth` folders below it, whose name ends in `name` in any letter case."""
    found, folders = [], [root]
    for _ in range(depth + 1):
        entries = [entry for folder in folders for entry in _visible(folder)]
        found += [Path(entry) for entry in entries if entry.name.casefold().endswith(name.casefold())]
        folders = [Path(entry) for entry in entries if entry.is_dir()]
    return sorted(found)


def pictures(folder: Path) -> list[Path]:
    """The JPEG and PNG files directly in a folder. There are none if it is not a folder."""
    return sorted(Path(e) for e in _visible(folder) if e.name.lower().endswith((".jpg", ".jpeg", ".png")))


def photos_below(folder: Path) -> list[Path]:
    """Every image at any depth, in any format that the platform reads."""
    return sorted(filter(is_photo, files_below(folder)))


def has_photos(folder: Path) -> bool:
    return any(map(is_photo, files_below(folder)))


def is_litter(name: str) -> bool:
    """What operating systems and programs leave in folders."""
    return name.startswith((".", "__MACOSX", "@eaDir", "~$")) or name.lower() in (
        "thumbs.db",
        "desktop.ini",
        "dicomdir",
    )


def dicom_tags(path: Path) -> Any | None:
    """A DICOM file's header, or None for any other file."""
    return dicom.header(path) if dicom.is_dicom(path) else None


def files_below(folder: Path, seen: set[Path] | None = None) -> Iterator[Path]:
    if not os.access(folder, os.R_OK | os.X_OK):
        raise InputError(f"the folder {folder} cannot be read")
    seen = set() if seen is None else seen
    seen.add(folder.resolve())  # A link may lead back.
    for entry in _visible(folder):
        if not entry.is_dir():
            yield Path(entry)
        elif Path(entry).resolve() not in seen:
            yield from files_below(Path(entry), seen)


def is_photo(path: Path) -> bool:
    """By its suffix, or for DICOM with none, by its content."""
    unnamed = not path.suffix[1:].isalpha()
    return path.suffix.lower() in SUFFIXES or (unnamed and path.is_file() and dicom.is_dicom(path))


def downloads() -> Path:
    import pooch

    return Path(os.environ.get("PRIVPLAT_DOWNLOADS") or pooch.os_cache("privplat"))


def download(url: str, checksum: str, name: str, retry: bool = True) -> Path:
    """The file at `url`, fetched once into the user's cache folder or PRIVPLAT_DOWNLOADS.

    `checksum` is such as `sha256:9f86...`. A file that does not match it is never kept. Without `retry`, a failure
    stands for some minutes, so that the many steps that need one file do not each wait for it.
    """
    folder = downloads()
    with nullcontext() if retry or (folder / name).exists() else _not_again_soon(url, checksum):
        return _retrieve(url, checksum, name, folder)


def from_hub(repository: str, file: str) -> Path:
    """Weights from the Hugging Face Hub, or this machine's copy. The step that asks is repeated if they change."""
    from torch import nn

    from privplat.core.engine import weights

    if not isinstance(path := huggingface_hub.try_to_load_from_cache(repository, file), str):
        with _not_again_soon(repository, file):
            print(f"downloading {file} of {repository} from the Hugging Face Hub", file=sys.stderr)
            try:
                path = huggingface_hub.hf_hub_download(repository, file)
            except Exception as error:  # Each of its transports has errors of its own.
                raise Unavailable(f"cannot download {file} of {repository} ({type(error).__name__})") from None
    weights.loaded(nn.Module(), f"{repository}:{file}")
    return Path(path)


@contextmanager
def _not_again_soon(*what: str) -> Iterator[None]:
    if (key := (downloads(), *what)) in _failures and time.monotonic() < _failures[key][0]:
        raise Unavailable(_failures[key][1])
    try:
        yield
    except Unavailable as error:
        _failures[key] = time.monotonic() + RETRY_SECONDS, str(error)
        raise


def _retrieve(url: str, checksum: str, name: str, folder: Path) -> Path:
    import pooch

    if not (folder / name).exists():
        print(f"downloading {url}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(url, checksum, name, folder))
    except ValueError:
        problem = "what arrived does not match its checksum"
    except OSError as error:
        problem = type(error).__name__
    raise Unavailable(f"cannot download {url} ({problem}). Fetch it another way, and save it as {folder / name}")


def _visible(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return [entry for entry in os.scandir(folder) if not is_litter(entry.name)]
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
