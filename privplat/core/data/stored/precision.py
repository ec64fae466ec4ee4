"""Brings numbers of any type to attackers, who work in float32, with none of their bits lost."""

import numpy as np

from privplat.core.interface.sources import Array

WORD = 16
"""So many bits are held exactly by a float32."""
_SAMPLE = 4096
_CAST_AWAY = 29  # Of a float64's mantissa.
_FAINT = 1e-4
_WIDEST_SVD = 1024


def as_float32(values: Array) -> Array:
    """[N, D]. A column moves only if the cast would flatten it: it is centred, or scaled into float32's range."""
    if np.can_cast(values.dtype, np.float32):
        return values.astype(np.float32, copy=False)
    sample = np.sort(values[:: 1 + len(values) // _SAMPLE], axis=0)
    centre = sample[len(sample) // 2]
    with np.errstate(over="ignore"):
        result = values.astype(np.float32)
        flat = np.median(np.abs(sample - centre.astype(np.float64)), axis=0) * 1024 < np.abs(centre.astype(np.float64))
    size = np.maximum(values.max(axis=0).astype(np.float64), -values.min(axis=0).astype(np.float64))
    for column in np.flatnonzero(flat | (size != size.clip(1e-12, 1e15))):
        numbers = values[:, column]
        if flat[column] and (numbers != result[:, column]).any() | (size[column] > 2**53):
            # Subtracted in their own type, since even float64 rounds a 64-bit integer.
            above, below = np.maximum(numbers, centre[column]), np.minimum(numbers, centre[column])
            numbers = np.where(numbers > centre[column], 1.0, -1.0) * (above - below)
        numbers = numbers.astype(np.float64)
        reach = np.abs(numbers).max()
        result[:, column] = numbers / reach * reach.clip(1e-12, 1e15) if reach else 0
    return result


def codes(values: Array) -> Array:
    """The columns of whole numbers that take more than two values, as 64-bit integers."""
    if values.dtype.kind == "f":
        values = values[:, _whole(values[:16])]
        values = values[:, _whole(values)]
    values = values[:, ((values != values.min(axis=0)) & (values != values.max(axis=0))).any(axis=0)]
    return values.astype(np.int64)


def bits(integers: Array) -> Array:
    """[N, B] of -1 and 1: each bit of [N, D] integers that is not the same in all rows."""
    # A negative number repeats its sign in all higher bits.
    width = int(np.maximum(integers, ~integers).max(initial=0)).bit_length() + 1
    varying = np.bitwise_or.reduce(integers ^ integers[:1], axis=0)
    planes = [(integers[:, varying >> place & 1 > 0] >> place & 1).astype(np.int8) for place in range(width)]
    return np.hstack(planes) * np.int8(2) - np.int8(1)


def low_bits(values: Array, integers: Array) -> Array:
    """What a float32 does not show of the values: their lowest bits, as whole numbers of `WORD` bits each, and the
    directions in which they vary too faintly for it. It has no columns if nothing is hidden.

    `integers` are their `codes`.
    """
    parts = [_words(integers, 64)]
    if values.dtype.kind == "f" and values.itemsize > 4:
        parts.append(_words(values.astype(np.float64, copy=False).view(np.int64) & 2**_CAST_AWAY - 1, _CAST_AWAY))
    if any(part.size for part in parts):
        parts.append(_faint_directions(values))
    return np.hstack(parts, dtype=np.float32)


def remainders(values: Array) -> Array:
    """The digits that a float32 rounds away, as remainders that it can hold. It has no columns if there are none.

    Each divisor is a multiple of the usual small periods, so a digit, a fractional part or a residue survives.
    """
    parts = [np.zeros((len(values), 0), np.float32)]
    for numbers in () if np.can_cast(values.dtype, np.float32) else values.T:
        size = max(float(numbers.max()), -float(numbers.min()))
        if not 1e-30 < size < 1e30 or (size < 2**53 and (numbers == numbers.astype(np.float32)).all()):
            continue
        digits = int(np.ceil(np.log10(size)))
        if values.dtype.kind == "f":
            rests = [numbers % (21 * 10.0 ** (digits - lost)) for lost in (5, 10)]
            rests += [numbers % 840] if digits > 4 else []
        else:
            rests = [numbers % 720_720, *(numbers // 10**place % 10**7 for place in range(0, digits - 5, 5))]
        parts.append(np.column_stack(rests).astype(np.float32))
    return np.hstack(parts)


def _whole(values: Array) -> Array:
    return ((values == values.round()) & (np.abs(values) < np.float64(2**63))).all(axis=0)


def _words(integers: Array, width: int) -> Array:
    words = np.hstack([(integers >> place).astype(np.uint16) for place in range(0, width, WORD)])
    return words[:, (words != words[:1]).any(axis=0)]


def _faint_directions(values: Array) -> Array:
    """Such as the difference of two timestamps."""
    sample = values[:: 1 + len(values) // _SAMPLE].astype(np.float64)
    if sample.shape[1] > min(_WIDEST_SVD, len(sample) // 2):
        return np.zeros((len(values), 0))
    centre = np.median(sample, axis=0)
    scale = np.abs(sample - centre).max(axis=0)
    scale[scale == 0] = np.inf
    sample = (sample - centre) / scale
    _, spread, axes = np.linalg.svd(np.linalg.qr(sample - sample.mean(axis=0), mode="r"))
    faint = (spread < _FAINT * spread[0]) & (spread > 1e-14 * spread[0])
    if not faint.any():
        return np.zeros((len(values), 0))
    return (values - centre) / scale @ axes[faint].T / spread[faint]
