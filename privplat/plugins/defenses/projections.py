"""Linear maps to fewer dimensions, from pixels or from an encoder's vectors. `inversion:linear` undoes most of one."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from privplat import Defense, Examples, Rows, hookimpl
from privplat.toolkit.batches import mean_of
from privplat.toolkit.principal import EXACT_ROWS, Span


class Projection(Defense):
    accepts = ("images", "vectors")
    reads_labels = False

    dims: Annotated[int, Field(ge=1, le=4096)] = 64

    _centre: Tensor
    _axes: Tensor

    def release(self, images: Tensor) -> Tensor:
        return (images - self._centre).flatten(1) @ self._axes

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"dims": (min(256, math.prod(given.shape[1:])), 1)}

    def public(self) -> Mapping[str, Any]:
        return {"encoder": self.release}


class Pca(Projection):
    """The first principal components of the defender's data, or as many as it has."""

    name = "pca"
    remedies = ("vectors",)

    def fit(self, data: Examples) -> None:
        self._centre = mean_of(Tensor.detach, data.images).float()
        exact = self.dims > EXACT_ROWS // 8  # The quicker way finds only its widest axes well.
        span = Span(data.images, lambda batch: (batch - self._centre).flatten(1).double(), self.dims, exact)
        self._axes = span.axes.float()


class RandomProjection(Projection):
    """A fixed Gaussian matrix, scaled to keep distances (Johnson and Lindenstrauss)."""

    name = "random-projection"

    def fit(self, data: Examples) -> None:
        self._centre = torch.zeros_like(data.images[0])
        self._axes = torch.randn(self._centre.numel(), self.dims) / self.dims**0.5


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Pca, RandomProjection]
