"""Reads DICOM photographs, if the `dicom` extra is installed."""

from pathlib import Path
from typing import Any

import numpy as np

from privplat.core.data import Array
from privplat.errors import InputError


def is_dicom(path: Path) -> bool:
    """By its content, since scanners often give no suffix."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def header(path: Path) -> Any:
    try:
        import pydicom
    except ImportError:
        raise InputError(f'{path} is a DICOM file. To read those, install the extra: pip install ".[dicom]"') from None
    try:
        return pydicom.dcmread(path, stop_before_pixels=True)
    except Exception as error:
        raise InputError(f"{path} is not a readable DICOM file ({error})") from None


def pixels(path: Path, tags: Any) -> Array:
    """[H, W] or [H, W, 3], scaled from the bits that the file says it stores. No display window is applied."""
    from pydicom.pixels.processing import apply_color_lut
    from pydicom.pixels.utils import pixel_array

    try:
        if int(tags.get("NumberOfFrames") or 1) > 1:
            raise ValueError("it has several frames")
        values, bits = pixel_array(path), tags.BitsStored
        if tags.PhotometricInterpretation == "PALETTE COLOR":
            values = apply_color_lut(values, tags)
            bits = 8 * values.itemsize
    except Exception as error:
        raise InputError(f"{path} is not a readable DICOM image ({error})") from None
    unit = (values.astype(np.float32) + (2 ** (bits - 1) if values.dtype.kind == "i" else 0)) / (2**bits - 1)
    unit = 1 - unit if tags.PhotometricInterpretation == "MONOCHROME1" else unit
    kind = np.uint16 if bits > 8 else np.uint8
    return (unit.clip(0, 1) * np.iinfo(kind).max).round().astype(kind)
