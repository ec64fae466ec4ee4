"""Brings faces into the standard pose of recognisers: ArcFace's five points at 112 px (Deng et al. 2019)."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.data.faces import SEARCHES, SURE, Face, main_face
from privplat.core.interface.sources import Array

SIDE = 112
TEMPLATE = np.array(
    [[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]]
)
"""In pixels, of which the first has its centre at 0."""
WHOLE = (TEMPLATE + 0.5) / SIDE
"""The points of a picture that is to stay as it is, as shares of its side."""


class Landmarks:
    """Finds the five points of faces. It learns from some undefended images [N, 3, S, S] where they usually lie."""

    def __init__(self, originals: Tensor) -> None:
        self._searches: tuple[float, ...] = SEARCHES
        faces = [face for face in self._faces(originals) if face and face.probability >= SURE]
        self.usual: Array = np.median([face.points for face in faces], axis=0) if faces else WHOLE
        # A release without a face would go through every search, and the finest take most of the time.
        self._searches = SEARCHES[: 1 + max((face.search for face in faces), default=0)]

    def __call__(self, images: Tensor) -> Array:
        """[N, 5, 2], as shares of the side. Where no face is found, the usual points: it may still be there."""
        return np.stack([face.points if face else self.usual for face in self._faces(images)])

    def _faces(self, images: Tensor) -> list[Face | None]:
        pixels = (images * 255).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        return [main_face(one, self._searches) for one in pixels]


def aligned(images: Tensor, points: Array, side: int = SIDE) -> Tensor:
    """[N, 3, side, side]: each image moved, turned and scaled so that its `points` come closest to the template.

    They are [N, 5, 2], or [5, 2] for all. What lies outside an image is black.
    """
    # As complex numbers in the sampler's -1..1, the least-squares similarity is one product and one sum.
    source, template = ((2 * one - 1) @ np.array([1, 1j]) for one in (np.reshape(points, (-1, 5, 2)), WHOLE))
    centred = source - source.mean(1, keepdims=True)
    turn = np.square(np.abs(centred)).sum(1) / (centred.conj() @ (template - template.mean()))
    shift = source.mean(1) - turn * template.mean()
    matrices = np.stack([turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag], 1).reshape(-1, 2, 3)
    # A face that shrinks is sampled finely and then averaged, or the noise in a release would stay at full strength.
    fine = side * int(np.ceil(images.shape[-1] / side))
    grid = F.affine_grid(
        torch.tensor(matrices).to(images).expand(len(images), 2, 3), [len(images), 3, fine, fine], align_corners=False
    )
    return F.avg_pool2d(F.grid_sample(images, grid, align_corners=False), fine // side)
