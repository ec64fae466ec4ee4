"""A pydicom decoding plugin for the JPEG forms that Pillow lacks. It uses imagecodecs, so it needs no other package."""

import threading
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

NAME = "privplat"
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit, *_JPEG_LS)
_lock = threading.Lock()


def register() -> None:
    with _lock:
        for decoder in map(get_decoder, SYNTAXES):
            if NAME not in decoder.available_plugins:
                decoder.add_plugin(NAME, (__name__, "decode"))


def is_available(syntax: str) -> bool:
    """pydicom asks this of each plugin."""
    return syntax in SYNTAXES


def decode(frame: bytes, runner: Any) -> bytes:
    if runner.transfer_syntax in _JPEG_LS:
        values = imagecodecs.jpegls_decode(frame)
    else:
        if b"\xff\xd9" not in frame[-16:]:  # libjpeg would fill the rest with grey.
            raise ValueError("its JPEG data is cut short")
        # The same space in and out leaves the colours as stored, for pydicom to convert as the header says.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(frame, colorspace=space, outcolorspace=space)
    if values.ndim == 3:
        runner.set_option("planar_configuration", int(values.shape != (runner.rows, runner.columns, 3)))
    runner.set_option("bits_allocated", 8 * values.itemsize)
    if runner.pixel_representation == 1:  # JPEG has no sign, which is the highest of the stored bits.
        spare = max(0, 8 * values.itemsize - runner.bits_stored)
        values = (values << spare).view(f"i{values.itemsize}") >> spare
    return values.tobytes()
