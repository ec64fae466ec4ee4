"""The one image reader: upright, at the file's bit depth, and resized without stretching."""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms

from privplat.core.data import contrast, dicom, frames, high_depth
from privplat.core.data.contrast import Picture, Scale
from privplat.core.interface.sources import Array, ImageSource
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

pillow_heif.register_heif_opener()


def read_image(path: Path, blank_hidden: bool = False) -> Array:
    """An upright sRGB array [H, W, 3]: uint16 if the file has more than 8 bits a channel, and otherwise uint8.

    Values that have no range of their own, such as signed ones, are scaled by the range that they use.
    With `blank_hidden`, what is transparent turns white, as a viewer shows it.
    """
    with named_errors(path):
        picture, _ = _read(path, blank_hidden)
    values = picture.values
    if picture.unit.startswith("floating") and values.min() >= 0 and contrast.ENOUGH < values.max() <= 1:
        return shown(replace(picture, white=1))
    return shown(picture, None if picture.white else contrast.alone(picture))


def load(source: ImageSource) -> Picture:
    """An image of a dataset, before it is scaled."""
    if not isinstance(source, Path):
        pixels = source() if callable(source) else source
        if pixels.dtype not in (np.uint8, np.uint16) or pixels.ndim not in (2, 3) or not _has_channels(pixels):
            raise InputError(
                f"an image must be uint8 or uint16, [H, W] or [H, W, 3], not {pixels.dtype} {pixels.shape}"
            )
        return high_depth.picture(pixels, 8 * pixels.itemsize)
    with named_errors(source):
        picture, several = _read(source, blank_hidden=False)
    if several:
        raise InputError(
            f"{source} has several frames or pages. Save each as a file of its own, so that all are audited"
        )
    return picture


def longer_side(source: ImageSource) -> int:
    """Of a file, from its header alone."""
    if not isinstance(source, Path):
        return max((source() if callable(source) else source).shape[:2])
    with named_errors(source):
        if dicom.is_dicom(source):
            header = dicom.header(source)
            return int(max(header.Rows, header.Columns))
        if pages := frames.tiff_pages(source):
            return int(max(pages[0][ExifTags.Base.ImageLength], pages[0][ExifTags.Base.ImageWidth]))
        with Image.open(source, formats=FORMATS) as image:
            return max(image.size)


def viewed(source: ImageSource) -> Array:
    """uint8 [H, W, 3], scaled as a dataset of that one image would be."""
    return eight_bits(read_image(source) if isinstance(source, Path) else shown(load(source)))


def shown(picture: Picture, scale: Scale | None = None) -> Array:
    """uint8 or uint16 [H, W, 3], by this scale or else by the range of its format."""
    pixels = picture.values
    if scale or pixels.dtype != np.uint8:
        white = picture.white or 1
        pixels = (scale or Scale(0, 0, white, white))(picture)
    return pixels if pixels.shape[2] == 3 else pixels.repeat(3, axis=2)


def eight_bits(pixels: Array) -> Array:
    """Of what `read_image` returns. A deep image is scaled as a dataset of that one image would be."""
    if pixels.dtype == np.uint8:
        return pixels
    picture = high_depth.picture(pixels, 16)
    return (shown(picture, contrast.alone(picture)) / np.float32(257)).round().astype(np.uint8)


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


@contextlib.contextmanager
def named_errors(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We have our own limit.
            yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist") from None
    except Image.DecompressionBombError:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels") from None
    except InputError:
        raise
    except Exception as error:  # Decoders meet damage with errors of every type.
        raise InputError(f"{path} is not a readable image ({error})") from None


def _read(path: Path, blank_hidden: bool) -> tuple[Picture, bool]:
    """The file's first picture, and whether it has others."""
    if dicom.is_dicom(path):
        header = dicom.header(path)
        _check_size(header.get("Rows") or 0, header.get("Columns") or 0)
        return dicom.picture(path), False
    if pages := frames.tiff_pages(path):
        tags = pages[0]
        _check_size(tags[ExifTags.Base.ImageLength], tags[ExifTags.Base.ImageWidth])
        # Pillow opens no deep colour but 16-bit integers, so it is asked only for an alpha channel.
        if not (blank_hidden and ExifTags.Base.ExtraSamples in tags) and (picture := high_depth.of_tiff(path, tags)):
            return replace(picture, values=_upright(picture.values, tags)), len(pages) > 1
    with Image.open(path, formats=FORMATS) as image:
        _check_size(image.height, image.width)
        several = len(pages) > 1 if pages else frames.several(path, image)
        picture = high_depth.of_tiff(path, pages[0]) if pages else high_depth.of_image(path, image)
        if picture is None:
            picture = high_depth.picture(np.asarray(_in_srgb(image)), 8)
        elif image.format in ("HEIF", "AVIF") and image.info.get("icc_profile") and picture.values.shape[2] == 3:
            picture = _deep_in_srgb(picture, image)
        # Asked after decoding, since that turns some formats itself and then drops the tag.
        values = _upright(picture.values, image.getexif())
        if blank_hidden and image.has_transparency_data:
            alpha = _upright(np.asarray(image.convert("RGBA"))[..., 3:], image.getexif()) / np.float32(255)
            values = (alpha * values + (1 - alpha) * (picture.white or values.max())).round().astype(values.dtype)
        return replace(picture, values=values), several


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise Image.DecompressionBombError


def _has_channels(pixels: Array) -> bool:
    return pixels.size > 0 and np.atleast_3d(pixels).shape[2] <= 4


def _deep_in_srgb(picture: Picture, image: Image.Image) -> Picture:
    """Pillow applies a profile at 8 bits only, so the change that it makes there is added to the deep values."""
    white = picture.white or 1
    change = np.asarray(_in_srgb(image), np.float32) - np.asarray(image.convert("RGB"))
    return replace(picture, values=(picture.values + change * (white / 255)).round().clip(0, white).astype(np.uint16))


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


def _upright(pixels: Array, tags: Mapping[int, Any]) -> Array:
    """Pillow's own function rewrites all of the EXIF data, and fails on one mistyped tag."""
    orientation = tags.get(ExifTags.Base.Orientation, 1)
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    flips = [axis for axis, flipped in enumerate([(3, 4, 7, 8), (2, 3, 6, 7)]) if orientation in flipped]
    return np.ascontiguousarray(np.flip(pixels, tuple(flips)))
