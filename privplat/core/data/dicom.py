"""Reads DICOM images, if the `dicom` extra is installed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from privplat.core.data import high_depth
from privplat.core.data.contrast import Picture
from privplat.errors import InputError
from privplat.extras import require_extra


def is_dicom(path: Path) -> bool:
    """By its content, since scanners often give no suffix."""
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def header(path: Path) -> Any:
    require_extra("dicom", f"the DICOM file {path}")
    import pydicom

    try:
        return pydicom.dcmread(path, stop_before_pixels=True)
    except Exception as error:
        raise InputError(f"{path} is not a readable DICOM file ({error})") from None


def picture(path: Path) -> Picture:
    """In real units, such as Hounsfield's, where the file gives them. No display window is applied."""
    import pydicom
    from pydicom.pixels.processing import apply_color_lut, apply_modality_lut

    from privplat.core.data import dicom_codecs

    dicom_codecs.register()
    try:
        file = pydicom.dcmread(path)  # Whole, since only then is a deflated file inflated.
        if (frames := int(file.get("NumberOfFrames") or 1)) > 1:
            raise ValueError(f"it has {frames} frames. Save each as a file of its own")
        values = file.pixel_array
        if values.ndim != 2 + (file.SamplesPerPixel > 1):
            raise ValueError("it has several frames. Save each as a file of its own")
        if file.PhotometricInterpretation == "PALETTE COLOR":
            values = apply_color_lut(values, file)
            return high_depth.picture(values, 8 * values.itemsize)
        bits, inverted = file.get("BitsStored") or 8 * values.itemsize, file.PhotometricInterpretation == "MONOCHROME1"
        result = high_depth.picture(values, bits, inverted)
        if values.ndim == 3 or (bits <= 8 and file.get("RescaleSlope", 1) == 1 and not file.get("RescaleIntercept")):
            return result
        if file.get("ModalityLUTSequence") or None not in (file.get("RescaleSlope"), file.get("RescaleIntercept")):
            real = high_depth.picture(apply_modality_lut(values, file).astype(float), 64, inverted)
            result = replace(real, unit=f"{'inverted ' * inverted}rescaled {file.get('Modality') or 'DICOM'}")
        if isinstance(padding := file.get("PixelPaddingValue"), int):
            limit = file.get("PixelPaddingRangeLimit", padding)
            # Writers often give a negative value as the unsigned number of the same bits.
            low, high = np.sort(np.array([padding, padding if limit is None else limit]).astype(values.dtype))
            outside = ((values >= low) & (values <= high))[..., None]
            result = replace(result, values=np.where(outside, np.float32("nan"), result.values))
        return result
    except Exception as error:
        raise InputError(f"{path} is not a readable DICOM image ({error})") from None
