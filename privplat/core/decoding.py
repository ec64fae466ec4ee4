"""The step that decodes a dataset, once, into an array that later steps map from disk."""

from collections.abc import Sequence

import numpy as np

from privplat.core import images
from privplat.core.context import Context
from privplat.core.data import Array, ImageSource
from privplat.errors import InputError, some
from privplat.storage.artifacts import Artifact

_8_TO_16_BITS = 257


def decode(context: Context, sources: Sequence[ImageSource], size: int) -> Artifact:
    """[N, 3, size, size]: uint16 if any image has more than 8 bits a channel, and otherwise uint8."""
    values: Array = np.zeros((len(sources), 3, size, size), np.uint8)
    problems = []
    for row, source in enumerate(context.track(sources)):
        try:
            image = images.load(source, size)
        except InputError as error:
            problems.append(error)
            continue
        if image.itemsize > values.itemsize:
            values = values.astype(np.uint16) * _8_TO_16_BITS
        values[row] = image.astype(np.uint16) * _8_TO_16_BITS if image.itemsize < values.itemsize else image
    if problems:
        raise InputError(f"{len(problems)} of {len(sources)} images cannot be read: {some(problems)}")
    return Artifact({"rows": np.arange(len(sources)), "values": values, "ok": np.ones(len(sources), bool)})
