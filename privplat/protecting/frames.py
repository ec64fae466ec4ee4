"""Refuses files that hold several pictures, since only one would be written."""

from pathlib import Path
from typing import Any

from PIL import ExifTags, Image, ImageSequence

from privplat.core.data import dicom
from privplat.core.data.images import FORMATS, read_image
from privplat.errors import InputError

_TIFF_THUMBNAIL_OR_MASK = 0b101
_MPO_ENTRIES = 0xB002


def require_one(path: Path) -> None:
    """Previews, thumbnails, depth maps and gain maps belong to their photo, and do not count."""
    try:
        count = None if _is_heif_sequence(path) else _count(path)
    except Exception as error:  # Decoders meet damage with errors of every type.
        read_image(path)  # It says best what is wrong, unless only a later frame is damaged.
        raise InputError(f"its frames or pages cannot be counted ({error})") from None
    if count != 1:
        what = f"it has {count} frames or pages" if count else "it is an image sequence, with several frames"
        raise InputError(f"{what}, and all but one would be lost. Save each as a file of its own, and protect those")


def _count(path: Path) -> int:
    if dicom.is_dicom(path):
        return int(dicom.header(path).get("NumberOfFrames") or 1)
    with Image.open(path, formats=FORMATS) as image:
        if image.format == "TIFF":
            kinds = [page.getexif().get(ExifTags.Base.NewSubfileType, 0) for page in ImageSequence.Iterator(image)]
            return 1 + sum(not kind & _TIFF_THUMBNAIL_OR_MASK for kind in kinds[1:])
        return _views(image) if image.format == "MPO" else getattr(image, "n_frames", 1)


def _views(image: Any) -> int:
    """Of a JPEG with further pictures. A gain map has no declared type, but is smaller than its photo, or grey."""
    count, first = 1, (image.size, image.mode)
    for number, entry in enumerate(image.mpinfo[_MPO_ENTRIES][1:], 1):
        if (kind := entry["Attribute"]["MPType"]) != "Undefined":
            count += kind.startswith("Multi-Frame")
            continue
        try:
            image.seek(number)
        except (ValueError, SyntaxError, OSError):  # Editors drop the further pictures, and leave their index.
            break
        count += (image.size, image.mode) == first
    return count


def _is_heif_sequence(path: Path) -> bool:
    """By the brands in its first box. The decoder shows only a sequence's cover picture."""
    with path.open("rb") as file:
        start = file.read(256)
    brands = {start[n : n + 4] for n in range(8, min(int.from_bytes(start[:4]), len(start)), 4)}
    return start[4:8] == b"ftyp" and b"msf1" in brands and b"avis" not in brands
