"""The steps that hand a file's contents to attackers, each in the form of a release."""

import numpy as np

from privplat.core.data.stored import precision
from privplat.core.engine.versions import versioned
from privplat.core.interface import memory
from privplat.core.interface.context import Context
from privplat.core.interface.data import Array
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


def _widened(released: Artifact, extra: Array) -> Artifact:
    values = released.arrays["values"]
    wide = memory.blank((len(values), values.shape[1] + extra.shape[1]), np.float32)
    return Artifact(released.arrays | {"values": np.concatenate([values, extra], axis=1, out=wide)})
