"""The one image reader: upright, at the file's bit depth, and resized without stretching."""

import warnings
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, ImageOps

from privplat.core.data import Array, ImageSource
from privplat.errors import InputError

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")


def read_image(path: Path) -> Array:
    """An upright RGB array [H, W, 3]: uint16 if the file has more than 8 bits a channel, and otherwise uint8."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit follows.
            with Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                bits = _bit_depth(image, path)
                if bits > 8:
                    return _read_deep(path, bits, image.getexif().get(ExifTags.Base.Orientation, 1))
                return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        raise InputError(f"{path} is not a readable image ({error})") from None


def load(source: ImageSource) -> Array:
    return read_image(source) if isinstance(source, Path) else _rgb(source() if callable(source) else source)


def letterbox(pixels: Array, size: int) -> Array:
    """[3, size, size]: the longer side scaled to `size` (Lanczos), centred on black. A crop could hide a leak."""
    height, width = (max(1, round(side * size / max(pixels.shape[:2]))) for side in pixels.shape[:2])
    top, left = (size - height) // 2, (size - width) // 2
    result = np.zeros((3, size, size), pixels.dtype)
    for channel in range(3):
        plane = Image.fromarray(pixels[..., channel].astype(np.float32))
        scaled = np.asarray(plane.resize((width, height), Image.Resampling.LANCZOS))
        result[channel, top : top + height, left : left + width] = scaled.round().clip(0, np.iinfo(pixels.dtype).max)
    return result


def _bit_depth(image: Image.Image, path: Path) -> int:
    # Pillow's mode does not tell: it opens 16-bit colour as plain RGB and drops the low byte.
    if image.format == "TIFF":
        return int(np.max(image.getexif().get(ExifTags.Base.BitsPerSample, 8)))
    if image.format == "PNG":
        with path.open("rb") as file:
            return file.read(25)[24]
    if image.mode in ("I", "F"):
        raise ValueError("more than 8 bits a channel are read from PNG and TIFF only")
    return 8


def _read_deep(path: Path, bits: int, orientation: int) -> Array:
    data = path.read_bytes()
    pixels = imagecodecs.png_decode(data) if data.startswith(b"\x89PNG") else imagecodecs.tiff_decode(data)
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)  # A TIFF with one plane for each colour.
    if pixels.dtype.kind == "i" or (pixels.dtype.kind == "f" and not 0 <= pixels.min() <= pixels.max() <= 1):
        raise ValueError("its values are signed, or floats outside 0..1, so their scale is unknown")
    full = 1 if pixels.dtype.kind == "f" else 2**bits - 1
    pixels = _rgb((pixels.astype(np.float32) * (65535 / full)).round().astype(np.uint16))
    planes = []
    for channel in range(3):
        plane = Image.fromarray(pixels[..., channel])
        plane.getexif()[ExifTags.Base.Orientation] = orientation
        planes.append(np.asarray(ImageOps.exif_transpose(plane)))
    return np.stack(planes, axis=-1)


def _rgb(pixels: Array) -> Array:
    """Grey is repeated, and alpha is dropped: what lies under a transparent pixel is in the file all the same."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise InputError(f"an image must be uint8 or uint16, [H, W] or [H, W, 3], not {pixels.dtype} {pixels.shape}")
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
