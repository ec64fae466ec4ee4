"""The step that decodes a dataset, once, into an array that later steps map from disk."""

from collections.abc import Callable, Sequence

import numpy as np

from privplat.core import images, memory
from privplat.core.context import Context
from privplat.core.data import Array, ImageSource
from privplat.errors import InputError, some
from privplat.storage.artifacts import Artifact

_8_TO_16_BITS = 257


def nothing(context: Context, count: int) -> Artifact:
    """In place of `decode`, for a table without images."""
    arrays: dict[str, Array] = {"rows": np.arange(count), "values": np.zeros((count, 3, 1, 1), np.uint8)}
    return Artifact(arrays, {"uncropped": [], "bits": 16, "absent": True})


def decode(
    context: Context, sources: Sequence[ImageSource], size: int, crop: Callable[[Array], Array | None] | None = None
) -> Artifact:
    """[N, 3, size, size]: uint16 if any image has more than 8 bits a channel, and otherwise uint8."""
    values: Array = memory.blank((len(sources), 3, size, size), np.uint8)
    problems, uncropped, peaks = [], [], {}
    for row, source in enumerate(context.track(sources)):
        try:
            pixels = images.load(source)
        except InputError as error:
            problems.append(error)
            continue
        if pixels.dtype == np.uint16:
            peaks[row] = images.peak(pixels)
        part = pixels if crop is None else crop(pixels)
        if part is None:
            uncropped.append(row)
        image = images.letterbox(pixels if part is None else part, size)
        if image.itemsize > values.itemsize:
            values = np.multiply(values, np.uint16(_8_TO_16_BITS), out=memory.blank(values.shape, np.uint16))
        values[row] = image.astype(np.uint16) * _8_TO_16_BITS if image.itemsize < values.itemsize else image
    if problems:
        raise InputError(f"{len(problems)} of {len(sources)} images cannot be read: {some(problems)}")
    bits = images.sensor_bits(max(peaks.values(), default=0) or 65535)
    for row in peaks if bits < 16 else ():
        values[row] = (values[row] * (65535 / (2**bits - 1))).round().clip(0, 65535)
    arrays = {"rows": np.arange(len(sources)), "values": values, "ok": np.ones(len(sources), bool)}
    return Artifact(arrays, {"uncropped": uncropped, "bits": bits})
