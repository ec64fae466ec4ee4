"""Refuses files that hold several pictures, since only one would be written."""

from pathlib import Path

from PIL import Image

from privplat.core.data import dicom, frames
from privplat.core.data.images import FORMATS, read_image
from privplat.errors import InputError


def require_one(path: Path) -> None:
    try:
        several = _several(path)
    except Exception as error:  # Decoders meet damage with errors of every type.
        read_image(path)  # It says best what is wrong, unless only a later frame is damaged.
        raise InputError(f"its frames or pages cannot be counted ({error})") from None
    if several:
        raise InputError(
            "it has several frames or pages, and all but one would be lost. "
            "Save each as a file of its own, and protect those"
        )


def _several(path: Path) -> bool:
    if dicom.is_dicom(path):
        return int(dicom.header(path).get("NumberOfFrames") or 1) > 1
    if pages := frames.tiff_pages(path):
        return len(pages) > 1
    with Image.open(path, formats=FORMATS) as image:
        return frames.several(path, image)
