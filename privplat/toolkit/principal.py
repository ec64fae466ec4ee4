"""Principal axes, at a cost that is linear in the number of rows."""

from collections.abc import Callable

import torch
from torch import Tensor

from privplat.toolkit.batches import Data, batches, blank_tensor, each

EXACT_ROWS, EXACT_COLUMNS = 2048, 4096
"""Data that exceeds both is reduced to `EXACT_ROWS` directions first, since an exact answer would take cubic time."""


def is_exact(rows: int, columns: int) -> bool:
    return rows <= EXACT_ROWS or columns <= EXACT_COLUMNS


def principal_axes(centred: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Up to `count` unit axes [D, k] of rows [N, D], the widest first, and the standard deviation along each."""
    span = Span(centred, Tensor.double, count)
    return span.axes.to(centred), span.spread.to(centred)


class Span:
    """Coordinates along the principal axes of some data. With all axes, a linear model loses nothing by using them."""

    def __init__(
        self, data: Data, centre: Callable[[Tensor], Tensor], count: int | None = None, exact: bool = False
    ) -> None:
        """`centre` turns a batch into centred float64 rows. `exact` finds every axis at any size, in cubic time."""
        self._centre = centre
        rows, first = len(data), centre(data[:1])
        columns = first.shape[1]
        most = rows if exact else EXACT_ROWS
        if columns <= (EXACT_COLUMNS if rows > most else rows):
            energy, self.axes = _widest(column_gram(data, centre), count)
        else:
            # Every row is added to one of the mixtures, so that no rare kind of row is left out of their span.
            mixtures = blank_tensor((min(rows, most), columns), torch.float64, first.device)
            places = torch.arange(rows, device=first.device) % most
            for batch, place in zip(batches(data), batches(places), strict=True):
                mixtures.index_add_(0, place, centre(batch))
            energy, weights = _widest(mixtures @ mixtures.T, count if rows <= most else None)
            weights = weights / energy.sqrt().clamp(min=1e-150)
            self.axes = each(lambda part: part @ weights, mixtures.T, size=1024)
            if rows > most:
                energy, turn = _widest(column_gram(data, self._coordinates), count)
                self.axes = each(lambda part: part @ turn, self.axes, size=1024)
        self.spread = (energy / rows).sqrt()

    def __call__(self, data: Data) -> Tensor:
        return each(self._coordinates, data, size=256)

    def _coordinates(self, batch: Tensor) -> Tensor:
        return self._centre(batch) @ self.axes


def in_own_span(own: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """For far more columns than rows: both in a basis of the centred rows `own`, outside which nothing is learned."""
    if own.shape[1] <= max(EXACT_ROWS, 2 * len(own)):
        return own, others
    energy, weights = _widest((own @ own.T).double(), None)
    real = energy >= 1e-6 * energy[0]
    turn = (weights[:, real] / energy[real].sqrt().clamp(min=1e-30)).to(own)
    return (weights[:, real] * energy[real].sqrt()).to(own), each(lambda batch: batch @ own.T @ turn, others)


def column_gram(data: Data, function: Callable[[Tensor], Tensor]) -> Tensor:
    parts = map(function, batches(data, 256))
    gram = (first := next(parts)).T @ first
    for part in parts:
        gram.addmm_(part.T, part)
    return gram


def _widest(gram: Tensor, count: int | None) -> tuple[Tensor, Tensor]:
    """Its largest eigenvalues and their vectors, without those that are rounding errors. Of zeros, one zero."""
    energy, vectors = torch.linalg.eigh(gram)
    energy, vectors = energy.flip(0)[:count], vectors.flip(1)[:, :count]
    real = int((energy > energy[0] * 1e-12).sum())
    return (energy[:real], vectors[:, :real]) if real else (gram.new_zeros(1), gram.new_zeros(len(gram), 1))
