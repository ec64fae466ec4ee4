import math
from collections.abc import Callable
from itertools import islice

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import Attack, Task
from privplat.toolkit.batches import Data, batches, each, mean_of, on_host
from privplat.toolkit.draws import DRAWS, MOST_ROWS, with_fresh_draws
from privplat.toolkit.linear import Ridge, coarse_scalers, subject_folds
from privplat.toolkit.principal import Span
from privplat.toolkit.resolution import shrunk, with_coarse

SEARCH_FOLDS = 5
TRIAL_SIDE = 16
RIDGE_SIDE = 112
"""Mixing other people's images gives no finer detail than this."""
FILTER_SIDE = 5
FILTER_PIXELS = 2**22
"""Plenty for its few weights."""


class LocalFilter:
    """The least-squares convolution from released images to originals, both less their mean image.

    If the release rises with the picture in some pixels and falls in others, each gets its own gain first.
    """

    def __init__(self, release: Data, images: Data) -> None:
        self.mean, self.image_mean = (mean_of(Tensor.detach, data).float() for data in (release, images))
        shared = mean_of(lambda given, true: (given - self.mean) * (true - self.image_mean), release, images)
        spread = mean_of(lambda given: (given - self.mean).square(), release) + 1e-12
        one_gain = shared.sum((1, 2)).square().div(spread.sum((1, 2))).sum()
        luck = mean_of(lambda true: (true - self.image_mean).square(), images).sum() / len(images)
        self.gain = (shared / spread).float() if (shared.square() / spread).sum() > 2 * one_gain + 10 * luck else 1.0

        taps, size = 3 * FILTER_SIDE**2, 4 if on_host(release.device) else 32
        gram, cross = (self.mean.new_zeros(taps, columns, dtype=torch.float64) for columns in (taps, 3))
        enough = math.ceil(FILTER_PIXELS / images.shape[-1] ** 2 / size)
        for inputs, outputs in islice(zip(batches(release, size), batches(images, size), strict=True), enough):
            windows = F.unfold((inputs - self.mean) * self.gain, FILTER_SIDE, padding=FILTER_SIDE // 2).double()
            gram += (windows @ windows.mT).sum(0)
            cross += (windows @ (outputs - self.image_mean).flatten(2).mT.double()).sum(0)
        solution = torch.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ cross
        self.kernel = solution.T.reshape(3, 3, FILTER_SIDE, FILTER_SIDE).float()

    def __call__(self, release: Tensor) -> Tensor:
        return self.image_mean + F.conv2d((release - self.mean) * self.gain, self.kernel, padding=FILTER_SIDE // 2)


class LinearInverse:
    """Ridge regression from releases to pixels.

    It can only mix the attacker's own images, and so misses detail that a released image shows plainly. For images
    it therefore follows a convolution, if that does better on held-out subjects.
    """

    def __init__(self, release: Data, images: Data, subjects: np.ndarray, seed: int) -> None:
        spans = [Span(release, scale) for scale in coarse_scalers(release)]
        held_out, mean = subject_folds(subjects, SEARCH_FOLDS, seed), mean_of(Tensor.detach, images).float()
        starts: list[Callable[[Tensor], Tensor]] = [lambda batch: mean.expand(len(batch), *mean.shape)]
        if len(release.shape) == 4:
            starts.insert(0, LocalFilter(release, images))
        if len(spans) > 1:  # Thumbnails are enough to choose by.
            small = each(lambda batch: shrunk(batch, TRIAL_SIDE), images)
            spans.sort(key=lambda span: Ridge(span(release), small, held_out).error)
        self.span = spans[0]
        features = self.span(release)

        def fitted(start: Callable[[Tensor], Tensor]) -> tuple[float, Callable[[Tensor], Tensor], Ridge]:
            coarse = each(lambda given, true: shrunk(true - start(given), RIDGE_SIDE), release, images)
            whole = mean_of(lambda given, true: (true - start(given)).square(), release, images).mean()
            ridge, fine = Ridge(features, coarse, held_out), whole - mean_of(Tensor.square, coarse).mean()
            return ridge.error + fine.item(), start, ridge

        self.error, self.start, self.ridge = min(map(fitted, starts), key=lambda fit: fit[0])

    def __call__(self, release: Tensor) -> Tensor:
        start = self.start(release)
        coarse = shrunk(start, RIDGE_SIDE)
        return with_coarse(start, coarse + self.ridge(self.span(release)).view_as(coarse))

    def guess(self, release: Data) -> Tensor:
        return each(lambda batch: self(batch).clamp(0, 1), release)


class Linear(Attack):
    """Ridge regression from the release to the pixels."""

    name = "inversion"
    variant = "linear"
    targets = ("pixels",)
    fresh_draws = DRAWS

    def guess(self, task: Task) -> Tensor:
        task = with_fresh_draws(task, MOST_ROWS if task.victims.kind == "vectors" else 0)
        inverse = LinearInverse(task.learn_release, task.learn.images, task.learn.subjects, self.context.seed)
        return inverse.guess(task.victims)
