"""Finds the evenly spaced levels on which quantised values lie, whatever scale they were given."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.fft

from privplat.core.interface.sources import Array

_POOLED_VALUES, _POOLED_BINS = 2**17, 2**21
_FEWEST_CYCLES = 12


@dataclass(frozen=True)
class Lattice:
    """For each column, value = origin + step x code. The step is NaN where there is no such thing."""

    origin: Array
    step: Array

    @classmethod
    def of(cls, values: Array) -> Self:
        """Of each column by itself. The origin is as near to 0 as it can be."""
        ordered = np.sort(values, axis=0).astype(np.float64)
        gaps = np.diff(ordered, axis=0)
        with np.errstate(all="ignore"):
            step = np.where(gaps > 0, gaps, np.inf).min(axis=0, initial=np.inf)
            # Rounding blurs the least gap, so short gaps sharpen it before long ones are counted in it.
            for longest in (4, 64, np.inf):
                short = np.where(gaps < longest * step, gaps, 0)
                step = short.sum(axis=0) / np.rint(short / step).sum(axis=0)
            codes = (ordered - ordered[0]) / step
            step[~(np.abs(codes - np.rint(codes)).max(axis=0) < 0.1)] = np.nan
            step[np.isnan(step) & (ordered == np.rint(ordered)).all(axis=0) & (ordered[-1] - ordered[0] < 2**25)] = 1
            return cls(ordered[0] - step * np.rint(ordered[0] / step), step)

    @classmethod
    def shared(cls, values: Array) -> Self:
        """One for all columns."""
        return cls.of(np.unique(_some(values))[:, None])

    def at(self, columns: Array) -> "Lattice":
        return self if len(self.step) == 1 else Lattice(self.origin[columns], self.step[columns])

    def codes(self, values: Array) -> Array:
        """Zeros where a column has no lattice."""
        codes = np.rint((values - np.nan_to_num(self.origin)) / np.nan_to_num(self.step, nan=np.inf))
        return np.asarray(codes.clip(-(2**40), 2**40), np.int64)


def rough_step(values: Array) -> float:
    """The period at which all values bunch most, as integers do that were scaled, or given small fractions. Or NaN."""
    pooled = np.unique(_some(values)).astype(np.float64)
    pooled -= pooled[len(pooled) // 2]
    reach = 4 * np.quantile(np.abs(pooled), 0.9)
    if len(pooled) < 100:
        return np.nan
    bins = min(_POOLED_BINS, 2 ** (2 * len(pooled).bit_length()))
    counts = np.bincount((np.rint(pooled / reach * bins) % bins).astype(np.int64), minlength=bins)
    heights = np.abs(scipy.fft.rfft(counts.astype(np.float32)))
    heights[:_FEWEST_CYCLES] = 0
    if heights.max() < max(5 * len(pooled) ** 0.5, 0.05 * len(pooled)):
        return np.nan
    frequency, pooled = np.argmax(heights > 0.7 * heights.max()) / reach, pooled[:: 1 + len(pooled) // 4096]
    for width in (1.5, 0.2, 0.02):
        tried = frequency + np.linspace(-width, width, 21) / reach
        frequency = tried[np.abs(np.exp(2j * np.pi * np.outer(tried, pooled)).sum(axis=1)).argmax()]
    return float(1 / frequency)


def _some(values: Array) -> Array:
    if values.size <= _POOLED_VALUES:
        return values
    return np.asarray(values.ravel()[np.random.default_rng(0).integers(values.size, size=_POOLED_VALUES)])
