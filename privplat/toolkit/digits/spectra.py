"""A reading of an image's power spectrum, which stays when a watermark or a texture has a fresh phase or place."""

import numpy as np
import scipy.fft

from privplat.core.interface.sources import Array
from privplat.toolkit.digits.evidence import Evidence
from privplat.toolkit.digits.periods import Found

BANDS, MOST_FREQUENCIES = 16, 128


def spectrum(sample: Array, shape: tuple[int, ...], evidence: Evidence) -> Found:
    """The log power in a grid of bands, and at the single frequencies that tell. An image has `shape` [C, H, W]."""
    # Without a window, the jump between opposite edges would drown faint frequencies.
    window = np.outer(*(np.hanning(side + 2)[1:-1] for side in shape[1:])).astype(np.float32)

    def amplitudes(rows: Array) -> Array:
        """The transform runs across the channels too, which parts brightness from colour."""
        images = (row.reshape(shape) for row in rows)
        centred = (image - image.mean(axis=(1, 2), keepdims=True) for image in images)
        return np.stack([np.abs(scipy.fft.rfftn(image * window)) + 1e-5 for image in centred])

    def bands(heights: Array) -> Array:
        power = np.square(heights / typical)
        for axis in (2, 3):
            power = np.add.reduceat(power, np.unique(np.arange(BANDS) * power.shape[axis] // BANDS), axis)
        return np.asarray(np.log(power).reshape(len(power), -1))

    def read(rows: Array) -> Array:
        heights = amplitudes(rows)
        return np.hstack([bands(heights), np.log(heights.reshape(len(rows), -1)[:, best])])

    own = amplitudes(sample)
    typical = own.mean(axis=0)
    pooled, single = evidence.plain(bands(own)), evidence.of(np.log(own).reshape(len(own), -1))
    best = np.argsort(-single)[: min(MOST_FREQUENCIES, np.count_nonzero(single > np.log(len(single))))]
    return float(max(one.max() - np.log(5 * len(one)) for one in (pooled, single))), read
