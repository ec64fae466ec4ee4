"""The one image reader: upright, at the file's bit depth, and resized without stretching."""

import contextlib
import io
import warnings
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

from privplat.core import dicom
from privplat.core.data import Array, ImageSource
from privplat.errors import InputError

MAX_PIXELS = 150_000_000
FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM", "HEIF", "AVIF")
SUFFIXES: tuple[str, ...] = (
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".gif",
    ".ppm",
    ".pgm",
)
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
                pixels = _read_deep(path, bits, image) if bits > 8 else np.asarray(_in_srgb(image))
                # Asked after decoding, since that turns some formats itself and then drops the tag.
                pixels = _upright(pixels, image)
                if blank_hidden and image.has_transparency_data:
                    alpha = _upright(np.asarray(image.convert("RGBA"))[..., 3:], image) / np.float32(255)
                    pixels = (alpha * pixels + (1 - alpha) * np.iinfo(pixels.dtype).max).round().astype(pixels.dtype)
                return pixels
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels") from None
    except InputError:
        raise
    except Exception as error:  # Decoders meet damage with errors of every type.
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


def peak(pixels: Array) -> int:
    """The largest 16-bit value short of pure white, in which labels are burned in."""
    return int(pixels.max(initial=0, where=pixels < 65535))


def sensor_bits(peak: int) -> int:
    """Scanners often keep 10 or 12 bits in a 16-bit file. Left nearly black, they would look well hidden."""
    return next(bits for bits in _SENSOR_BITS if peak < 2**bits)


def eight_bits(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    return (pixels * np.float32(255 / (2 ** sensor_bits(peak(pixels)) - 1))).round().clip(0, 255).astype(np.uint8)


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


def _upright(pixels: Array, image: Image.Image) -> Array:
    """Pillow's own function rewrites all of the EXIF data, and fails on one mistyped tag."""
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    flips = [axis for axis, flipped in enumerate([(3, 4, 7, 8), (2, 3, 6, 7)]) if orientation in flipped]
    return np.ascontiguousarray(np.flip(pixels, tuple(flips)))


def _read_deep(path: Path, bits: int, image: Image.Image) -> Array:
    import imagecodecs  # Slow to load, and rarely needed.

    data = path.read_bytes()
    pixels = imagecodecs.png_decode(data) if data.startswith(b"\x89PNG") else imagecodecs.tiff_decode(data)
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)  # A TIFF with one plane for each colour.
    floats = pixels.dtype.kind == "f"
    if not (0 <= pixels.min() <= pixels.max() <= 1 if floats else pixels.dtype == np.uint16):
        raise ValueError("its values are signed, 32-bit integers, or floats outside 0..1, so their scale is unknown")
    unit = pixels.astype(np.float32) / (1 if floats else 2**bits - 1)
    white_is_zero = image.format == "TIFF" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    return _rgb(((1 - unit if white_is_zero else unit) * 65535).round().astype(np.uint16))


def _rgb(pixels: Array) -> Array:
    """Grey is repeated, and alpha is dropped: what lies under a transparent pixel is in the file all the same."""
    if pixels.ndim == 2:
        pixels = pixels[..., None]
    if pixels.dtype not in (np.uint8, np.uint16) or pixels.ndim != 3 or pixels.shape[2] > 4 or not pixels.size:
        raise InputError(f"an image must be uint8 or uint16, [H, W] or [H, W, 3], not {pixels.dtype} {pixels.shape}")
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, axis=2)
