"""Which files from the Hugging Face Hub a step used. Its cache entry lists them, and holds while they are unchanged.

They cannot enter the key: which they are shows only as the step runs, and it may be the one that downloads them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import try_to_load_from_cache

from privplat.core.engine.keys import digest

_records: dict[int, dict[str, str]] = {}


def checksum(name: str) -> str:
    """Of this machine's copy of `owner/repository[@revision]:file`, or empty if it has none. Nothing is downloaded."""
    source, _, file = name.partition(":")
    repository, _, revision = source.partition("@")
    path = try_to_load_from_cache(repository, file, revision=revision or None)
    return digest(Path(path)) if isinstance(path, str) else ""


def record(name: str, checksum: str) -> None:
    for used in list(_records.values()):
        used[name] = checksum


@contextmanager
def recorded(used: dict[str, str]) -> Iterator[None]:
    _records[id(used)] = used
    try:
        yield
    finally:
        del _records[id(used)]
