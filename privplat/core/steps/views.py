"""The steps that put images, or a file's contents, into another form that has the same rows."""

import numpy as np
import torch.nn.functional as F

from privplat.core.data.stored import precision
from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.context import Context
from privplat.core.interface.data import Rows
from privplat.core.interface.sources import Array
from privplat.core.steps.defense import gather
from privplat.storage.artifacts import Artifact


@versioned("add columns", 1)
def beside(context: Context, extra: Array, released: Artifact) -> Artifact:
    """`extra` has a row for each of the dataset's."""
    return _widened(released, extra[released.arrays["rows"]])


@versioned("add bits", 1)
def with_bits(context: Context, released: Artifact) -> Artifact:
    """For integer codes that a later defense has changed: slight noise is undone by rounding."""
    return _widened(released, precision.bits(precision.codes(released.arrays["values"].round())))


@versioned("reorder", 1)
def reordered(context: Context, order: Array, released: Artifact) -> Artifact:
    return Artifact(released.arrays | {"values": memory.taken(released.arrays["values"], order)})


@versioned("enlarge", 1)
def enlarged(context: Context, size: int, images: Artifact) -> Artifact:
    small = images.arrays["values"]
    batches = (F.interpolate(batch, size, mode="bicubic").clamp(0, 1) for batch in Rows(small).batches())
    levels = ((batch * np.iinfo(small.dtype).max).round().numpy().astype(small.dtype) for batch in batches)
    return Artifact(images.arrays | {"values": gather(levels, len(small))})


def _widened(released: Artifact, extra: Array) -> Artifact:
    values = released.arrays["values"]
    wide = memory.blank((len(values), values.shape[1] + extra.shape[1]), np.float32)
    return Artifact(released.arrays | {"values": np.concatenate([values, extra], axis=1, out=wide)})
