"""Finds the small pictures that an image file holds beside its main one. Tools often leave them as they were."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageSequence
from PIL.ExifTags import Base as Tag

from privplat.core.data import dicom, frames
from privplat.core.data.images import FORMATS
from privplat.core.data.stored.metadata import JPEG_START
from privplat.core.interface.sources import Array

MOST, LARGEST = 16, 256
_BASE64_JPEG = re.compile(rb"/9j/(?:[A-Za-z0-9+/=\s]|&#xA;){100,}")


def previews(path: Path) -> list[Array | None]:
    """Each as uint8 [H, W, 3], or None for one that is declared but cannot be read."""
    found: list[Array | None] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for image in islice(_candidates(path), MOST):
            with suppress(Exception):  # Three bytes of other data can pass for the start of a JPEG.
                if image is not None:
                    image.thumbnail((LARGEST, LARGEST))
                found.append(None if image is None else np.asarray(image.convert("RGB")))
    return found


def _candidates(path: Path) -> Iterator[Image.Image | None]:
    data = path.read_bytes()
    if dicom.is_dicom(path):
        yield from map(_icon, dicom.header(path).get("IconImageSequence") or ())
        return
    if pages := frames.tiff_pages(path):
        with suppress(Exception), Image.open(path, formats=["TIFF"]) as image:
            yield from (page.copy() for page in islice(ImageSequence.Iterator(image), 1, None))
        with suppress(Exception), Image.open(path, formats=["TIFF"]) as image:
            yield from (child.copy() for child in image.get_child_images())
        holders = [value for value in pages[0].values() if isinstance(value, bytes)]  # Its own strips can be JPEG.
    else:
        holders = [data[1:]]
        with suppress(OSError), Image.open(path, formats=FORMATS) as image:
            yield from _uncompressed(image)
    # EXIF, Photoshop, maker notes and multi-picture files all keep theirs as a whole JPEG.
    streams = [memoryview(one)[found.start() :] for one in holders for found in re.finditer(JPEG_START, one)]
    for found in _BASE64_JPEG.finditer(data):  # XMP's.
        with suppress(ValueError):
            streams.append(memoryview(base64.b64decode(found[0].replace(b"&#xA;", b"") + b"==")))
    for stream in streams:
        with suppress(Exception):
            yield Image.open(io.BytesIO(stream), formats=["JPEG"])
    if data[4:8] == b"ftyp":
        with suppress(Exception), Image.open(path, formats=["HEIF"]) as image:
            for size in image.info["thumbnails"]:
                with Image.open(path, formats=["HEIF"]) as again:
                    again.draft(None, (1, 1) if size == min(image.info["thumbnails"]) else (size, 1))
                    yield again.copy()


def _uncompressed(image: Image.Image) -> Iterator[Image.Image | None]:
    """Those of JFIF and EXIF that are plain pixels."""
    for _, segment in getattr(image, "applist", ()):
        start = 12 if segment.startswith(b"JFIF\0") else 6 if re.match(b"JFXX\0[\x11\x13]", segment) else None
        if start and all(size := tuple(segment[start : start + 2])) and len(size) == 2:
            yield _raw(segment[start + 2 :], (size[0], size[1]))
    with suppress(Exception):
        if offsets := (tags := image.getexif().get_ifd(ExifTags.IFD.IFD1)).get(Tag.StripOffsets):
            block = image.info["exif"].removeprefix(b"Exif\0\0")[np.ravel(offsets)[0] :]
            yield _raw(block, (tags.get(Tag.ImageWidth, 0), tags.get(Tag.ImageLength, 0)))


def _raw(data: bytes, size: tuple[int, int]) -> Image.Image | None:
    return Image.frombytes("RGB", size, data) if 0 < 3 * size[0] * size[1] <= len(data) else None


def _icon(icon: Any) -> Image.Image | None:
    with suppress(Exception):
        if (start := icon.PixelData.find(JPEG_START, 0, 64)) >= 0:
            return Image.open(io.BytesIO(icon.PixelData[start:]), formats=["JPEG"]).convert("RGB")
        values = np.frombuffer(icon.PixelData, f"<u{icon.BitsAllocated // 8}")
        values = values[: icon.Rows * icon.Columns * icon.SamplesPerPixel].reshape(icon.Rows, icon.Columns, -1)
        return Image.fromarray((values * (255 / max(1, values.max()))).astype(np.uint8).squeeze())
    return None
