"""Finds the coordinates, and the pairs of them, that tell most. Models that read single ones then need no others."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface.sources import Array

CUTS = (-2, -1, -0.4, 0, 0.4, 1, 2)
"""In standard deviations."""
WIDE = 1024
_BLOCK = 512


def telling_columns(features: Array, outputs: Array, count: int) -> Array:
    """Of standardised features [N, D]: those whose values, cut into ranges, explain most of the outputs [N, K]."""
    if features.shape[1] <= count:
        return np.arange(features.shape[1])
    centred = torch.from_numpy(outputs - outputs.mean(axis=0)).float()
    weights = torch.column_stack([centred / centred.norm(dim=0).clamp(min=1e-30), torch.ones(len(centred))]).T

    def merit(part: Tensor) -> Tensor:
        above = torch.stack([weights @ torch.gt(part, cut, out=torch.empty_like(part)) for cut in CUTS])
        ends = [weights.sum(1)[None, :, None].expand_as(above[:1]), torch.zeros_like(above[:1])]
        ranges = torch.cat([ends[0], above]) - torch.cat([above, ends[1]])
        by_range = (ranges[:, :-1].square().sum(1) / ranges[:, -1].clamp(min=1)).sum(0)
        by_cut = above[:, :-1].square().sum(1) / (above[:, -1] * (1 - above[:, -1] / len(part))).clamp(min=0.5)
        # Each less what luck gives it.
        return torch.maximum(by_range - len(CUTS) * luck, by_cut.amax(0) - luck)

    luck = centred.shape[1] / len(centred)
    merits = torch.cat([merit(part.float().contiguous()) for part in torch.from_numpy(features).split(_BLOCK, 1)])
    return np.sort(merits.argsort(descending=True, stable=True)[:count].numpy())


class Products:
    """The products of two coordinates that correlate most with some outputs, out of all pairs.

    Of a wide release it picks columns once, from the first rows that it is given, so a search must stop at one fold.
    """

    _columns: Tensor | None = None

    def __call__(self, own: Array, outputs: Array, unseen: Array, counts: list[int]) -> Iterator[tuple[Array, Array]]:
        """For each count of pairs for each output: their products in `own` and in `unseen`."""
        vectors, contrasts = torch.from_numpy(own), torch.from_numpy(outputs - outputs.mean(axis=0)).float()
        if self._columns is None:
            self._columns = _paired_columns(vectors, contrasts)
        ranked = _best_pairs(vectors[:, self._columns], contrasts, max(counts))
        for count in counts:
            first, second = self._columns.numpy()[np.array(np.divmod(np.unique(ranked[:, :count]), len(self._columns)))]
            yield own[:, first] * own[:, second], unseen[:, first] * unseen[:, second]


def _best_pairs(vectors: Tensor, contrasts: Tensor, count: int) -> Array:
    """[contrasts, count]: places in the square of all pairs."""
    squares = vectors.square()
    spread = (squares.T @ squares - (vectors.T @ vectors).square() / len(vectors)).clamp(min=1e-3 * len(vectors)).sqrt()
    merits = ((((vectors.T * one) @ vectors).abs() / spread).triu().flatten() for one in contrasts.T)
    return np.stack([one.topk(min(count, len(one)))[1] for one in merits])


def _paired_columns(vectors: Tensor, contrasts: Tensor) -> Tensor:
    """Up to `WIDE` columns that hold the most telling pairs, at a sixth of the cost of `_best_pairs`."""
    if (width := vectors.shape[1]) <= WIDE:
        return torch.arange(width)
    columns = vectors.clamp(-3, 3).T.contiguous()
    merits = columns.new_zeros(width)
    for contrast in contrasts.T / contrasts.norm(dim=0).clamp(min=1e-30)[:, None]:
        for top in range(0, width, _BLOCK):
            part = columns[top : top + _BLOCK] * contrast
            for left in range(top, width, _BLOCK):
                block = (part @ columns[left : left + _BLOCK].T).abs_()
                merits[top : top + _BLOCK].clamp_(min=block.amax(1))
                merits[left : left + _BLOCK].clamp_(min=block.amax(0))
    return merits.topk(WIDE)[1].sort()[0]
