"""The steps that read images that another tool has anonymised, and compare their files with the originals."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from privplat.core.data import images
from privplat.core.data.stored import likeness
from privplat.core.data.stored.previews import previews
from privplat.core.engine.versions import versioned
from privplat.core.interface.context import Context
from privplat.core.interface.sources import Array, ImageSource
from privplat.core.steps.decode import decoded, for_each
from privplat.core.steps.defense import ready_made
from privplat.storage.artifacts import Artifact

ALPHA_SIDE = 8
CLEAR, FLAT = 16, 8
"""In levels: an alpha below which a viewer shows next to nothing, and a range that is one colour."""
REMARKS = ("unchanged", "original", "other", "covered")


@versioned("read copies", 1)
def read(context: Context, sources: Sequence[ImageSource], size: int) -> Artifact:
    """A tool may well leave no contrast, so that is not refused here as it is in a dataset."""
    return ready_made(context, decoded(context, sources, size)[0])


@versioned("compare copies", 1)
def compare(context: Context, originals: Sequence[ImageSource], copies: Sequence[ImageSource]) -> Artifact:
    """Its values are each copy's transparency, in small.

    It lists the copies that are `unchanged`, those with a preview of the `original` or of some `other` picture, and
    those with a picture that transparency has `covered`.
    """

    def look(row: int) -> tuple[set[str], Array]:
        before, after, file = images.viewed(originals[row]), images.viewed(copies[row]), copies[row]
        remarks = {"unchanged"} if likeness.unchanged(before, after) else set()
        if not isinstance(file, Path):
            return remarks, np.ones(ALPHA_SIDE**2)
        remarks |= {"other" if one is None else likeness.shown_by(one, before, after) for one in previews(file)}
        alpha, covered = _transparency(file)
        return remarks | ({"covered"} if covered else set()), alpha

    found = for_each(look, range(len(copies)), originals, context)
    alphas = ready_made(context, np.array([alpha for _, alpha in found], np.float32))
    listed = {remark: [row for row, (own, _) in enumerate(found) if remark in own] for remark in REMARKS}
    return Artifact(alphas.arrays, listed)


def _transparency(file: Path) -> tuple[Array, bool]:
    with suppress(OSError), Image.open(file, formats=images.FORMATS) as image:  # It opens no DICOM.
        if image.has_transparency_data:
            pixels = np.asarray(image.convert("RGBA"))
            under = pixels[pixels[..., 3] < CLEAR][:, :3]
            small = Image.fromarray(pixels[..., 3]).resize((ALPHA_SIDE, ALPHA_SIDE), Image.Resampling.BOX)
            return np.asarray(small).ravel() / 255, bool(len(under)) and np.ptp(under, axis=0).max() > FLAT
    return np.ones(ALPHA_SIDE**2), False
