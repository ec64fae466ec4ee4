"""Steps that look at the data and the release themselves, for what no attacker would report."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse, spatial

from privplat.core.engine.versions import versioned
from privplat.core.interface.context import Context
from privplat.core.interface.data import BATCH, Rows
from privplat.core.interface.sources import Array
from privplat.storage.artifacts import Artifact

SAME_PICTURE = 1 / 255
"""The root mean square difference below which two images are one picture, saved twice."""
_NEIGHBOURS = 4


@versioned("find duplicates", 1)
def duplicates(context: Context, originals: Artifact) -> Artifact:
    """A number for each image, equal for copies of one picture."""
    images = Rows(originals.arrays["values"])
    if originals.meta.get("absent"):
        return Artifact({"pictures": np.arange(len(images))})
    # Shrinking brings images no further apart, so every copy is near among the thumbnails.
    thumbnails = torch.cat([F.adaptive_avg_pool2d(batch, 4).flatten(1) for batch in images.batches()]).numpy()
    radius = SAME_PICTURE * np.sqrt(thumbnails.shape[1])
    near = spatial.KDTree(thumbnails).query(thumbnails, _NEIGHBOURS, distance_upper_bound=radius)[1]
    first, place = np.nonzero((near < len(images)) & (near != np.arange(len(images))[:, None]))
    second, same = near[first, place], np.zeros(len(first), bool)
    for start in range(0, len(first), BATCH):
        part = slice(start, start + BATCH)
        same[part] = _alike(images[first[part]], images[second[part]])
    links = sparse.coo_array((np.ones(same.sum()), (first[same], second[same])), shape=(len(images),) * 2)
    return Artifact({"pictures": sparse.csgraph.connected_components(links, directed=False)[1]})


@versioned("inspect release", 1)
def release(context: Context, victims: Sequence[Array], releases: Sequence[Artifact], originals: Artifact) -> Artifact:
    """Whether every victim of a fold gets the same release, and how many get their own image."""
    images, constant, unchanged = Rows(originals.arrays["values"]), True, 0
    for rows, released in zip(victims, releases, strict=True):
        values, places = Rows(released.arrays["values"]), np.searchsorted(released.arrays["rows"], rows)
        for start in range(0, len(rows), BATCH):
            batch = values[places[start : start + BATCH]]
            constant &= bool((batch == values[places[:1]]).all())
            if values.shape[1:] == images.shape[1:]:
                unchanged += int(_alike(batch, images[rows[start : start + BATCH]]).sum())
    return Artifact({}, {"kind": values.kind, "constant": constant, "unchanged": unchanged})


def _alike(first: torch.Tensor, second: torch.Tensor) -> Array:
    return ((first - second).square().flatten(1).mean(1) < SAME_PICTURE**2).numpy()
