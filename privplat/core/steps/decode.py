"""The step that decodes a dataset, once, into an array that later steps map from disk."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from privplat.core.data import contrast, images
from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.context import Context
from privplat.core.interface.sources import Array, ImageSource
from privplat.errors import InputError, some
from privplat.storage.artifacts import Artifact

_8_TO_16_BITS = 257


@versioned("list rows", 1)
def nothing(context: Context, count: int) -> Artifact:
    """In place of `decode`, for a table without images."""
    arrays: dict[str, Array] = {"rows": np.arange(count), "values": np.zeros((count, 3, 1, 1), np.uint8)}
    return Artifact(arrays, {"uncropped": [], "notes": [], "absent": True})


@versioned("decode", 1)
def decode(
    context: Context, sources: Sequence[ImageSource], size: int, crop: Callable[[Array], Array | None] | None = None
) -> Artifact:
    """[N, 3, size, size]: uint16 if any image has more than 8 bits a channel or is scaled, and otherwise uint8."""
    values: Array = memory.blank((len(sources), 3, size, size), np.uint8)
    uncropped = np.zeros(len(sources), bool)

    def place(row: int, pixels: Array) -> None:
        part = pixels if crop is None else crop(pixels)
        uncropped[row] = part is None
        values[row] = images.letterbox(pixels if part is None else part, size)

    problems, ranges, deep = [], [], set()
    for row, source in enumerate(context.track(sources)):
        try:
            picture = images.load(source)
        except InputError as error:
            problems.append(error)
            continue
        ranges.append(contrast.measure(picture))
        if picture.values.dtype == np.uint8:
            place(row, images.shown(picture))
        else:
            deep.add(row)
    if problems:
        raise InputError(f"{len(problems)} of {len(sources)} images cannot be read: {some(problems)}")
    names = [one.name if isinstance(one, Path) else f"image {row + 1}" for row, one in enumerate(sources)]
    scaling = contrast.fit(ranges, names)
    if scaling.problems:
        raise InputError(scaling.problems[0])
    # These are read again: the scale is known only now, and resizing first would smear a hot pixel over its neighbours.
    if again := sorted(deep | scaling.scales.keys()):
        values = np.multiply(values, np.uint16(_8_TO_16_BITS), out=memory.blank(values.shape, np.uint16))
        for row in context.track(again):
            place(row, images.shown(images.load(sources[row]), scaling.scales.get(row)))
    arrays = {"rows": np.arange(len(sources)), "values": values, "ok": np.ones(len(sources), bool)}
    return Artifact(arrays, {"uncropped": np.flatnonzero(uncropped).tolist(), "notes": scaling.notes})
