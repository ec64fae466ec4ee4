"""The one image reader: upright, at the file's bit depth, and resized without stretching."""

import contextlib
import io
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageOps

from privplat.core import dicom
from privplat.core.data import Array, ImageSource
from privplat.errors import InputError

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "HEIF", "AVIF")
SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".ppm", ".pgm")
SUFFIXES += (".heic", ".heif", ".avif", ".dcm", ".dicom")
_SENSOR_BITS = (8, 10, 12, 14, 16)

pillow_heif.register_heif_opener()


def read_image(path: Path, blank_hidden: bool = False) -> Array:
    """An upright sRGB array [H, W, 3]: uint16 if the file has more than 8 bits a channel, and otherwise uint8.

    With `blank_hidden`, what is transparent turns white, as a viewer shows it.
    """
    try:
        if dicom.is_dicom(path):
            tags = dicom.header(path)
            if (tags.get("Rows") or 0) * (tags.get("Columns") or 0) > MAX_PIXELS:
                raise Image.DecompressionBombError
            return _rgb(dicom.pixels(path, tags))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit follows.
            with Image.open(path, formats=FORMATS) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                bits = _bit_depth(image, path)
                if bits > 8:
                    pixels = _read_deep(path, bits, image.getexif().get(ExifTags.Base.Orientation, 1))
                else:
                    pixels = np.asarray(_in_srgb(ImageOps.exif_transpose(image)))
                if blank_hidden and image.has_transparency_data:
                    alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[..., 3:] / np.float32(255)
                    pixels = (alpha * pixels + (1 - alpha) * np.iinfo(pixels.dtype).max).round().astype(pixels.dtype)
                return pixels
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels") from None
    except (OSError, ValueError, SyntaxError, RuntimeError, EOFError) as error:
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


def sensor_bits(peak: int) -> int:
    """Scanners often keep 10 or 12 bits in a 16-bit file. Left nearly black, they would look well hidden."""
    return next(bits for bits in _SENSOR_BITS if peak < 2**bits)


def eight_bits(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    return (pixels * np.float32(255 / (2 ** sensor_bits(int(pixels.max())) - 1))).round().astype(np.uint8)


def _in_srgb(image: Image.Image) -> Image.Image:
    """Phones and printers use other colour spaces. A profile that cannot be applied is ignored, as viewers do."""
    if (embedded := image.info.get("icc_profile")) and image.mode in ("RGB", "RGBA", "CMYK"):
        with contextlib.suppress(ImageCms.PyCMSError, OSError):
            profile = ImageCms.ImageCmsProfile(io.BytesIO(embedded))
            if "srgb" not in ImageCms.getProfileDescription(profile).lower():
                source = image if image.mode == "CMYK" else image.convert("RGB")
                image = (
                    ImageCms.profileToProfile(source, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")
                    or image
                )
    return image.convert("RGB")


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
