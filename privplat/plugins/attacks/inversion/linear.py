import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import Attack, Task
from privplat.toolkit.batches import Data, batches, each, mean_of, on_host
from privplat.toolkit.linear import Ridge, Scaler, subject_folds
from privplat.toolkit.principal import Span

SEARCH_FOLDS = 5
FILTER_SIDE = 5


class LocalFilter:
    """The least-squares convolution from released images to originals, both less their mean image."""

    def __init__(self, release: Data, images: Data) -> None:
        self.mean, image_mean = (mean_of(Tensor.detach, data).float() for data in (release, images))
        taps, size = 3 * FILTER_SIDE**2, 4 if on_host(release.device) else 32
        gram, cross = (self.mean.new_zeros(taps, columns, dtype=torch.float64) for columns in (taps, 3))
        for inputs, outputs in zip(batches(release, size), batches(images, size), strict=True):
            windows = F.unfold(inputs - self.mean, FILTER_SIDE, padding=FILTER_SIDE // 2).double()
            gram += (windows @ windows.mT).sum(0)
            cross += (windows @ (outputs - image_mean).flatten(2).mT.double()).sum(0)
        solution = torch.linalg.pinv(gram, rtol=1e-10, hermitian=True) @ cross
        self.kernel = solution.T.reshape(3, 3, FILTER_SIDE, FILTER_SIDE).float()

    def __call__(self, release: Tensor) -> Tensor:
        return F.conv2d(release - self.mean, self.kernel, padding=FILTER_SIDE // 2)


class LinearInverse:
    """Ridge regression from releases to pixels.

    It can only mix the attacker's own images, and so misses detail that a released image shows plainly. For images
    it therefore follows a convolution, if that does better on held-out subjects.
    """

    def __init__(self, release: Data, images: Data, subjects: np.ndarray, seed: int) -> None:
        self.shape = images.shape[1:]
        self.span = Span(release, Scaler(release))
        features = self.span(release)
        held_out = subject_folds(subjects, SEARCH_FOLDS, seed)
        self.filter: LocalFilter | None = None
        self.ridge = Ridge(features, images, held_out)
        if len(release.shape) == 4:
            local = LocalFilter(release, images)
            ridge = Ridge(features, each(lambda given, true: true - local(given), release, images), held_out)
            if ridge.error <= self.ridge.error:
                self.filter, self.ridge = local, ridge

    def __call__(self, release: Tensor) -> Tensor:
        images = self.ridge(self.span(release)).view(-1, *self.shape)
        return images if self.filter is None else images + self.filter(release)

    def guess(self, release: Data) -> Tensor:
        return each(lambda batch: self(batch).clamp(0, 1), release)


class Linear(Attack):
    """Ridge regression from the release to the pixels."""

    name = "inversion"
    variant = "linear"
    targets = ("pixels",)

    def guess(self, task: Task) -> Tensor:
        inverse = LinearInverse(task.learn_release, task.learn.images, task.learn.subjects, self.context.seed)
        return inverse.guess(task.victims)
