"""Tells the files that hold several pictures. Previews, thumbnails, depth maps and gain maps do not count."""

import contextlib
import re
from pathlib import Path
from typing import Any

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import Base as Tag

_THUMBNAIL_OR_MASK = 0b101
_MOST_PAGES = 10_000
_MPO_ENTRIES = 0xB002
_STACK = re.compile(r'^ImageJ=.*\nimages=(?!1\n)|^\{"shape".*"truncated": true', re.DOTALL)


def tiff_pages(path: Path) -> list[dict[int, Any]]:
    """The tags of each page of a TIFF file, even of one that Pillow cannot open. Any other file has none."""
    with path.open("rb") as file:
        head = file.read(16)
        if head[:4] not in TiffImagePlugin.PREFIXES:
            return []
        tags = TiffImagePlugin.ImageFileDirectory_v2(head if head[2] == 43 else head[:8])  # 43 is BigTIFF.
        pages: dict[int, dict[int, Any]] = {}
        while (start := tags.next) and start not in pages and len(pages) < _MOST_PAGES:
            file.seek(start)
            tags.load(file)
            pages[start] = dict(tags)
    first, *later = pages.values()
    # ImageJ and tifffile can write a stack as one page, whose description alone tells of the rest.
    if not later and _STACK.search(str(first.get(Tag.ImageDescription, ""))):
        return [first, first]
    return [first, *(page for page in later if page and not page.get(Tag.NewSubfileType, 0) & _THUMBNAIL_OR_MASK)]


def several(path: Path, image: Any) -> bool:
    """Of an open image in any format but TIFF."""
    if image.format == "MPO":
        kinds = [entry["Attribute"]["MPType"] for entry in image.mpinfo[_MPO_ENTRIES]]
        return any(
            kind.startswith("Multi-Frame") or (kind == "Undefined" and _is_like_first(path, number))
            for number, kind in enumerate(kinds[1:], 1)
        )
    if image.format == "HEIF":  # Its decoder shows only the cover of a sequence, which the file's brands give away.
        with path.open("rb") as file:
            head = file.read(256)
        if b"msf1" in head[8 : int.from_bytes(head[:4])]:
            return True
    return bool(getattr(image, "is_animated", False))


def _is_like_first(path: Path, number: int) -> bool:
    """A gain map has no declared type, but is smaller than its photo, or grey."""
    # Editors drop the further pictures, and leave their index.
    with Image.open(path, formats=["JPEG"]) as image, contextlib.suppress(ValueError, SyntaxError, OSError):
        first = image.size, image.mode
        image.seek(number)
        return (image.size, image.mode) == first
    return False
