"""Reads the files whose values Pillow would cut to 8 bits, or cannot open at all."""

from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import Image
from PIL.ExifTags import Base as Tag

from privplat.core.data.contrast import Picture
from privplat.core.interface.sources import Array
from privplat.extras import require_extra


def picture(values: Array, bits: int, inverted: bool = False) -> Picture:
    """Of values [H, W] or [H, W, C]. Alpha is dropped: what lies under a transparent pixel is in the file too."""
    values = np.atleast_3d(values)
    values = values[..., : 3 if values.shape[2] >= 3 else 1]
    kind = {"i": "signed ", "f": "floating-point "}.get(values.dtype.kind, "")
    white = None if kind or bits > 16 else 2**bits - 1
    if white is None:
        values = values.astype(np.promote_types(values.dtype, np.float32))
        values[np.isinf(values)] = np.nan
    if inverted:
        values = -values if white is None else white - values.clip(max=white)
    if white is not None and bits <= 8:
        values = values if bits == 8 else (values * (255 / white)).round()
        return Picture(values.astype(np.uint8, copy=False), 255, "8-bit")
    return Picture(values, white, f"{'inverted ' * inverted}{kind}{bits}-bit")


def of_tiff(path: Path, tags: dict[int, Any]) -> Picture | None:
    """None if it is an ordinary file of 8 bits."""
    bits = int(np.max(tags.get(Tag.BitsPerSample, 1)))
    if bits <= 8 and np.max(tags.get(Tag.SampleFormat, 1)) == 1:
        return None
    values = _decoded(path, "tiff")
    if values.ndim == 3 and tags.get(Tag.PlanarConfiguration) == 2:
        values = values.transpose(1, 2, 0)
    if values.dtype.kind not in "uif" or np.atleast_3d(values).shape[2] > 4:
        raise ValueError("its values are complex, or it has more than four channels")
    return picture(values, bits, inverted=tags.get(Tag.PhotometricInterpretation) == 0)


def of_image(path: Path, image: Image.Image) -> Picture | None:
    """None if it has 8 bits. Pillow's mode does not tell: it opens deep colour as plain RGB and drops the low bits."""
    if image.format == "HEIF" and (bits := image.info["bit_depth"]) > 8:
        return picture(np.array(pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)), bits)
    if image.format in ("PNG", "AVIF") and (bits := _declared_bits(path, image.format)) > 8:
        values = _decoded(path, image.format.lower())
        return picture(values, bits) if values.itemsize > 1 else None
    if image.mode in ("I", "F"):  # A grey PGM or PFM. Pillow scales the first to 16 bits.
        values = np.asarray(image)
        return picture(values, 32) if image.mode == "F" else picture(values.astype(np.uint16), 16)
    return None


def _decoded(path: Path, format: str) -> Array:
    require_extra("high-depth", f"{path}, which has more than 8 bits,")
    import imagecodecs

    return getattr(imagecodecs, f"{format}_decode")(path.read_bytes())


def _declared_bits(path: Path, format: str) -> int:
    with path.open("rb") as file:
        if format == "PNG":
            return file.read(25)[24]
        # The third byte of AV1's configuration box has the flags high_bitdepth and twelve_bit.
        flags = int.from_bytes(file.read(2**16).partition(b"av1C")[2][2:3])
    return 8 if not flags & 0x40 else 12 if flags & 0x20 else 10
