"""The step that decodes a dataset, once, into an array that later steps map from disk."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from privplat.core.data import contrast, images
from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.context import Context
from privplat.core.interface.sources import Array, ImageSource
from privplat.errors import InputError, some
from privplat.storage.artifacts import Artifact

MOST_THREADS = 8
"""Each holds a whole image, and Python's own share of the work keeps more from helping."""
_8_TO_16_BITS = 257


@versioned("list rows", 1)
def nothing(context: Context, count: int) -> Artifact:
    """In place of `decode`, for a table without images."""
    arrays: dict[str, Array] = {"rows": np.arange(count), "values": np.zeros((count, 3, 1, 1), np.uint8)}
    return Artifact(arrays, {"uncropped": [], "notes": [], "absent": True})


@versioned("decode", 2)
def decode(
    context: Context, sources: Sequence[ImageSource], size: int, crop: Callable[[Array], Array | None] | None = None
) -> Artifact:
    """[N, 3, size, size]: uint16 if any image has more than 8 bits a channel or is scaled, and otherwise uint8."""
    values, uncropped, scaling = decoded(context, sources, size, crop)
    if scaling.problems:
        raise InputError(scaling.problems[0])
    arrays = {"rows": np.arange(len(sources)), "values": values, "ok": np.ones(len(sources), bool)}
    scales = {unit: scale and asdict(scale) for unit, scale in scaling.units.items()}
    return Artifact(arrays, {"uncropped": np.flatnonzero(uncropped).tolist(), "notes": scaling.notes, "scales": scales})


def decoded(
    context: Context,
    sources: Sequence[ImageSource],
    size: int,
    crop: Callable[[Array], Array | None] | None = None,
    known: Mapping[str, contrast.Scale | None] | None = None,
) -> tuple[Array, Array, contrast.Scaling]:
    """The images, a mask of those in which `crop` found nothing, and how they were scaled."""
    values: Array = memory.blank((len(sources), 3, size, size), np.uint8)
    uncropped = np.zeros(len(sources), bool)

    def place(row: int, pixels: Array) -> None:
        part = pixels if crop is None else crop(pixels)
        uncropped[row] = part is None
        values[row] = images.letterbox(pixels if part is None else part, size)

    deep: set[int] = set()

    def read(row: int) -> contrast.Range | InputError:
        try:
            picture = images.load(sources[row])
        except InputError as error:
            return error
        if picture.values.dtype == np.uint8:
            place(row, images.shown(picture))
        else:
            deep.add(row)
        return contrast.measure(picture)

    found = for_each(read, range(len(sources)), [*sources, crop], context)
    if problems := [one for one in found if isinstance(one, InputError)]:
        raise InputError(f"{len(problems)} of {len(sources)} images cannot be read: {some(problems)}")
    names = [one.name if isinstance(one, Path) else f"image {row + 1}" for row, one in enumerate(sources)]
    scaling = contrast.fit(found, names, known)
    # These are read again: the scale is known only now, and resizing first would smear a hot pixel over its neighbours.
    if again := sorted(deep | scaling.scales.keys()):
        values = np.multiply(values, np.uint16(_8_TO_16_BITS), out=memory.blank(values.shape, np.uint16))

        def scale(row: int) -> None:
            place(row, images.shown(images.load(sources[row]), scaling.scales.get(row)))

        for_each(scale, again, [*sources, crop], context)
    return values, uncropped, scaling


def for_each(work: Callable[[int], Any], rows: Sequence[int], uses: Sequence[object], context: Context) -> list[Any]:
    """In threads, unless the work `uses` a dataset's own functions, which need not be safe in them."""
    threads = 1 if any(map(callable, uses)) else min(MOST_THREADS, torch.get_num_threads())
    if threads == 1:
        return [work(row) for row in context.track(rows)]
    pool = ThreadPoolExecutor(threads)
    try:
        return [one.result() for one in context.track([pool.submit(work, row) for row in rows])]
    finally:
        pool.shutdown(cancel_futures=True)
