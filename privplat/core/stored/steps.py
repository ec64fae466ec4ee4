"""The steps that hand a file's contents to attackers, each in the form of a release."""

import numpy as np

from privplat.core import memory
from privplat.core.context import Context
from privplat.core.data import Array
from privplat.core.stored import precision
from privplat.storage.artifacts import Artifact


def beside(context: Context, extra: Array, released: Artifact) -> Artifact:
    """`extra` has a row for each of the dataset's."""
    return _widened(released, extra[released.arrays["rows"]])


def with_bits(context: Context, released: Artifact) -> Artifact:
    """For integer codes that a later defense has changed: slight noise is undone by rounding."""
    return _widened(released, precision.bits(precision.codes(released.arrays["values"].round())))


def reordered(context: Context, order: Array, released: Artifact) -> Artifact:
    return Artifact(released.arrays | {"values": memory.taken(released.arrays["values"], order)})


def _widened(released: Artifact, extra: Array) -> Artifact:
    values = released.arrays["values"]
    wide = memory.blank((len(values), values.shape[1] + extra.shape[1]), np.float32)
    return Artifact(released.arrays | {"values": np.concatenate([values, extra], axis=1, out=wide)})
