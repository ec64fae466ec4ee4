"""Unpacks a dataset that is still an archive, into a private folder that goes when the process ends."""

import atexit
import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath

from privplat.errors import InputError

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MAX_BYTES, MAX_MEMBERS = 32 * 2**30, 1_000_000


def is_archive(path: Path) -> bool:
    return path.is_file() and path.name.lower().endswith(SUFFIXES)


def unpacked(path: Path) -> Path:
    """The folder of its content. Nothing is written until every member has been checked."""
    scratch = Path(tempfile.mkdtemp(prefix="privplat-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = scratch / path.name.partition(".")[0]
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as zipped:
                _check(path, ((one.filename, one.file_size, True) for one in zipped.infolist()))
                for member in zipped.infolist():
                    member.filename = member.filename.replace("\\", "/")  # As older Windows tools write them.
                zipped.extractall(folder)
        else:
            with tarfile.open(path) as tar:
                _check(path, ((one.name, one.size, one.isfile() or one.isdir()) for one in tar))
                _extract(tar, folder)
        while len(entries := [e for e in folder.iterdir() if not e.name.startswith((".", "__MACOSX"))]) == 1:
            if not entries[0].is_dir():
                break
            folder = entries[0]
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, RuntimeError, OSError) as error:
        reason = str(error).partition("\n")[0].rstrip(":")
        raise InputError(f"{path} cannot be unpacked: it may be cut short, or a web page ({reason})") from None
    return folder


def _extract(tar: tarfile.TarFile, folder: Path) -> None:
    """Content only, with no owner or permission. `extractall` can be told so only from Python 3.11.4 on."""
    folder.mkdir(exist_ok=True)
    for member in tar:
        if content := tar.extractfile(member):
            (path := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            with content, path.open("wb") as file:
                shutil.copyfileobj(content, file)


def _check(path: Path, members: Iterable[tuple[str, int, bool]]) -> None:
    total = 0
    for count, (name, size, plain) in enumerate(members, 1):
        member = PureWindowsPath(name)  # It knows both kinds of slash.
        if member.anchor or ".." in member.parts or not plain:
            raise InputError(f"{path} is refused: {name} is a link, or a path that leaves its folder")
        if (total := total + size) > MAX_BYTES or count > MAX_MEMBERS:
            raise InputError(
                f"{path} holds more than {MAX_BYTES >> 30} GiB or {MAX_MEMBERS:,} files. Unpack it yourself"
            )
