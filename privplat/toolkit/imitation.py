"""A linear imitation of a defense of images, learned from pairs of an original and its release."""

from itertools import product

import torch
from torch import Tensor

from privplat.toolkit.filters import blur

PENALTIES = (10, 1, 0.1, 0.1, 0.01, 0.01, 0.001, 0.001)
"""One for each sweep. While the other matrices are still wrong, a free one would overfit to make up for them."""
BLURS = (1 / 64, 1 / 24, 1 / 10)  # As shares of the side.


class Imitation:
    """Fitted to small images [N, 3, H, W], in two stages.

    First, one matrix each mixes the colours, the rows and the columns, as a Gaussian blur, a mosaic, a flip or a crop
    does. Then each pixel blends that result, the original and some blurs of it in its own way, which follows a change
    to only a part of the picture.
    """

    def __init__(self, originals: Tensor, releases: Tensor) -> None:
        self._means = originals.mean(0), releases.mean(0)
        given, wanted = originals - self._means[0], releases - self._means[1]
        self._matrices = {axis: torch.eye(given.shape[axis], device=given.device) for axis in (2, 3, 1)}
        for penalty, axis in product(PENALTIES, self._matrices):
            x, y = (one.movedim(axis, 0).flatten(1).double() for one in (self._mixed(given, axis), wanted))
            self._matrices[axis] = _local_map(x, y, penalty / len(given)).float()
        parts = self._parts(given).permute(2, 3, 4, 0, 1).flatten(3).double()  # [H, W, parts, N * 3]
        products = parts @ torch.cat([parts, wanted.permute(2, 3, 0, 1).flatten(2)[:, :, None].double()], 2).mT
        # Each pixel borrows a little from its neighbours, or few images would not do.
        products += blur(products.permute(2, 3, 0, 1).float(), 1).permute(2, 3, 0, 1) * 8 / len(given)
        gram, cross = products[..., :-1], products[..., -1]
        # Where the images do not say otherwise, a pixel keeps the result of the first stage.
        level = gram.mean((0, 1)).diagonal().mean()
        pull = (0.01 * level / len(given) + 1e-12) * torch.eye(gram.shape[-1], device=gram.device)
        self._blend = torch.linalg.solve(gram + pull, (cross + pull[0])[..., None])[..., 0].float()

    def __call__(self, originals: Tensor) -> Tensor:
        return (self._parts(originals - self._means[0]) * self._blend).sum(-1) + self._means[1]

    def _mixed(self, images: Tensor, but: int | None = None) -> Tensor:
        for axis, matrix in self._matrices.items():
            if axis != but:
                images = (images.movedim(axis, -1) @ matrix.T).movedim(-1, axis)
        return images

    def _parts(self, images: Tensor) -> Tensor:
        blurs = (blur(images, share * max(images.shape[2:])) for share in BLURS)
        return torch.stack([self._mixed(images), images, *blurs], -1)


def _local_map(x: Tensor, y: Tensor, penalty: float) -> Tensor:
    """Ridge regression from the rows of x to those of y, in which a weight costs more the further it reaches."""
    gram, places = x @ x.T, torch.arange(len(x), device=x.device)
    costs = (1 + (16 * (places - places[:, None]) / len(x)) ** 2) * (penalty * gram.diagonal().mean() + 1e-12)
    return torch.linalg.solve(gram + costs.diag_embed(), (y @ x.T)[..., None])[..., 0]
