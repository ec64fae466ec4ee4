"""Finds the small pictures that an image file holds beside its main one. Tools often leave them as they were."""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from privplat.core.data import dicom, frames
from privplat.core.data.stored.metadata import JPEG_START
from privplat.core.interface.sources import Array

MOST, LARGEST = 16, 256
_BASE64_JPEG = re.compile(rb"/9j/(?:[A-Za-z0-9+/=\s]|&#xA;){100,}")


def previews(path: Path) -> list[Array]:
    """Each as uint8 [H, W, 3]."""
    found = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for image in islice(_candidates(path), MOST):
            with suppress(Exception):  # Three bytes of other data can pass for the start of a JPEG.
                image.thumbnail((LARGEST, LARGEST))
                found.append(np.asarray(image.convert("RGB")))
    return found


def _candidates(path: Path) -> Iterator[Image.Image]:
    data = path.read_bytes()
    if dicom.is_dicom(path):
        yield from _icons(path)
        return
    if frames.tiff_pages(path):  # Its own strips can be JPEG.
        with suppress(Exception), Image.open(path, formats=["TIFF"]) as image:
            yield from (page.copy() for page in islice(ImageSequence.Iterator(image), 1, None))
        with suppress(Exception), Image.open(path, formats=["TIFF"]) as image:
            yield from (child.copy() for child in image.get_child_images())
        streams = []
    else:
        # EXIF, Photoshop, maker notes and multi-picture files all keep theirs as a whole JPEG.
        streams = [memoryview(data)[found.start() :] for found in re.finditer(JPEG_START, data) if found.start()]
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


def _icons(path: Path) -> Iterator[Image.Image]:
    for icon in dicom.header(path).get("IconImageSequence") or ():
        with suppress(Exception):
            values = np.frombuffer(icon.PixelData, f"<u{icon.BitsAllocated // 8}")
            values = values[: icon.Rows * icon.Columns * icon.SamplesPerPixel].reshape(icon.Rows, icon.Columns, -1)
            yield Image.fromarray((values * (255 / max(1, values.max()))).astype(np.uint8).squeeze())
