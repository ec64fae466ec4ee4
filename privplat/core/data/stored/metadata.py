"""Reads all that an image file says beside its pixels, as text."""

import hashlib
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from PIL import ExifTags, Image, IptcImagePlugin

from privplat.core.data import dicom, frames, images

SIZE = "the image size"
JPEG_START = b"\xff\xd8\xff"

# These say how the pixels are laid out, and nothing else.
_LAYOUT_TAGS = {256, 257, 258, 259, 262, 266, 273, 274, 277, 278, 279, 282, 283, 284, 296, 317, 320, 322, 323, 324, 325}
_LAYOUT_TAGS |= {254, 330, 338, 339, 347, 513, 514, 530, 531, 532, ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo, 0xA005}
_READ_APART = {700, 33723, 34675}  # XMP, IPTC and the colour profile.
_KNOWN_SEGMENTS = (b"JFIF\0", b"JFXX\0", b"Exif\0", b"http://ns.adobe.com/xap/", b"ICC_PROFILE\0", b"Adobe", b"MPF\0")
_XMP_KEYS = ("xmp", "XML:com.adobe.xmp")
_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_BASE64_JPEG = "/9j/"


@dataclass
class Metadata:
    tags: dict[str, str] = field(default_factory=dict)
    """By the kind of block and the tag's name, such as `EXIF Artist`."""
    size: tuple[int, int] = (0, 0)
    transparent: bool = False

    def add(self, name: str, value: Any) -> None:
        if isinstance(value, bytes):
            while (start := value.find(JPEG_START)) >= 0:  # A preview is compared as a picture.
                value = value[:start] + _trailing(value[start:])
            value = value.replace(b"\0", b"").decode("utf-8", "backslashreplace")
        elif isinstance(value, tuple | list):
            for item in value:
                self.add(name, item)
            return
        if (text := str(value).strip("\0 \n\r\t")) and not text.startswith(_BASE64_JPEG):
            self.tags[name] = f"{self.tags[name]} {text}" if name in self.tags else text


def read(path: Path) -> Metadata:
    found = Metadata()
    with images.named_errors(path), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of damaged tags.
        if dicom.is_dicom(path):
            _dicom(path, found)
            return found
        if pages := frames.tiff_pages(path):  # Pillow cannot open every one.
            found.size = (pages[0][ExifTags.Base.ImageWidth], pages[0][ExifTags.Base.ImageLength])
            _tags(found, "EXIF", pages[0], ExifTags.TAGS)
        with suppress(*[OSError] * bool(pages)), Image.open(path, formats=images.FORMATS) as image:
            found.size, found.transparent = image.size, image.has_transparency_data
            for name, value in _blocks(image, path):
                found.add(name, value)
            _exif(image, found, with_first=not pages)
    return found


def _exif(image: Image.Image, found: Metadata, with_first: bool) -> None:
    try:
        exif = image.getexif()
        _tags(found, "EXIF", exif if with_first else {}, ExifTags.TAGS)
        _tags(found, "EXIF", exif.get_ifd(ExifTags.IFD.Exif), ExifTags.TAGS)
        _tags(found, "GPS", exif.get_ifd(ExifTags.IFD.GPSInfo), ExifTags.GPSTAGS)
    except Exception:  # A damaged block still holds its text.
        found.add("EXIF block", image.info.get("exif", b""))


def _tags(found: Metadata, block: str, tags: Any, names: dict[int, str]) -> None:
    for number, value in tags.items():
        if block == "GPS" or number not in _LAYOUT_TAGS | _READ_APART:
            found.add(f"{block} {names.get(number, str(number)).removeprefix('GPS')}", value)


def _blocks(image: Any, path: Path) -> Iterator[tuple[str, Any]]:
    texts = getattr(image, "text", {})  # A PNG's can follow its pixels.
    yield from ((f"PNG {name}", text) for name, text in texts.items() if name not in _XMP_KEYS)
    yield from ((f"PNG {chunk[0].decode('latin-1')}", chunk[1]) for chunk in getattr(image, "private_chunks", ()))
    segments = getattr(image, "applist", ())
    yield from ((f"JPEG {name}", data) for name, data in segments if not data.startswith(_KNOWN_SEGMENTS))
    if not segments and "comment" in image.info:
        yield "comment", image.info["comment"]
    for block in image.info.get("metadata", ()):  # HEIF's others.
        yield f"HEIF {block['type']}", block["data"]
    if xmp := next(filter(None, map(image.info.get, _XMP_KEYS)), None):
        yield from _xmp(xmp)
    if image.format == "TIFF":  # A JPEG's is one of its segments.
        with suppress(Exception):
            yield from ((f"IPTC {key}", value) for key, value in (IptcImagePlugin.getiptcinfo(image) or {}).items())
    if profile := image.info.get("icc_profile"):
        yield "ICC profile", hashlib.sha256(profile).hexdigest()[:16]
    if image.format in ("JPEG", "MPO", "PNG"):
        yield "trailing data", _trailing(path.read_bytes())


def _xmp(packet: bytes | str) -> Iterator[tuple[str, Any]]:
    def fields(element: ElementTree.Element, name: str) -> Iterator[tuple[str, str]]:
        name = name if "rdf-syntax" in element.tag else element.tag.rpartition("}")[2]
        yield f"XMP {name}", element.text or ""
        yield from ((f"XMP {key.rpartition('}')[2]}", value) for key, value in element.attrib.items())
        for child in element:
            yield from fields(child, name)

    try:
        yield from list(
            fields(ElementTree.fromstring(packet.strip(b"\0") if isinstance(packet, bytes) else packet), "")
        )
    except (ElementTree.ParseError, RecursionError):
        yield "XMP block", packet


def _trailing(data: bytes) -> bytes:
    """What follows the picture, such as a motion photo's film, or the rest of a larger file that was written over."""
    place = 8 if data.startswith(b"\x89PNG") else 2
    while place < len(data):
        if data.startswith(b"\x89PNG"):
            kind, place = data[place + 4 : place + 8], place + 12 + int.from_bytes(data[place : place + 4])
            if kind == b"IEND":
                break
        elif not (marker := _MARKER.search(data, place)):
            return data[len(JPEG_START) :]  # It has no end, and so is no picture.
        elif marker[0] == b"\xff\xd9":
            place = marker.end()
            break
        else:
            place = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])
    return data[place:]


def _dicom(path: Path, found: Metadata) -> None:
    dicom.header(path)  # It says what is wrong, or that the extra is missing.
    import pydicom

    file = pydicom.dcmread(path)  # Whole, since tags can follow the pixels.
    found.size = (int(file.get("Columns") or 0), int(file.get("Rows") or 0))
    found.add("DICOM preamble", file.preamble or b"")
    for element in (*file.file_meta, *file.iterall()):
        if element.VR != "SQ" and element.keyword not in _PIXEL_ELEMENTS and not element.is_empty:
            found.add(f"DICOM {element.keyword or element.tag}", element.value)
