"""The size of a dataset's images, and the size at which a study takes them."""

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np

from privplat.core.data import images
from privplat.core.interface.sources import Array, ImageSource, Listing

SMALLEST, LARGEST = 16, 224
HEADERS, DECODED = 2000, 16
"""How many images are measured, where that takes a header and where it takes all their pixels."""
STEP = 16


def own_size(listing: Listing) -> int:
    """The longest side in a sample of the images, as they are cropped. 0 for generated ones, and if none is read."""
    if listing.images is None or (listing.demo and listing.size):
        return 0
    sources = sample(listing.files, listing.images, HEADERS)
    if listing.crop and (sides := _sides(sources[:DECODED], listing.crop)):
        # Crops around a detection all differ, and the size must not move with each change of the sample.
        return max(sides) if len(set(sides)) == 1 else -(-max(sides) // STEP) * STEP
    made = [source for source in sources if callable(source)]
    return max(_sides([source for source in sources if not callable(source)] + made[:DECODED]), default=0)


def audit_size(listing: Listing, own: int) -> int:
    """Unless the user chooses another."""
    return listing.size or min(max(own, SMALLEST), LARGEST)


def training_size(listing: Listing) -> int:
    return listing.size or listing.training_size


def sample(files: Sequence[str], sources: Sequence[ImageSource], count: int) -> list[ImageSource]:
    """The same in every study, whatever the order of the dataset's table."""
    rows = sorted(range(len(files)), key=lambda row: files[row])
    return [sources[rows[place]] for place in np.random.default_rng(0).permutation(len(rows))[:count]]


def _sides(sources: Sequence[ImageSource], crop: Callable[[Array], Array | None] | None = None) -> list[int]:
    sides = []
    for source in sources:
        with suppress(Exception):  # Decoding names every image that is at fault.
            if crop is None:
                sides.append(images.longer_side(source))
            elif (part := crop(images.viewed(source))) is not None:
                sides.append(max(part.shape[:2]))
    return sides
