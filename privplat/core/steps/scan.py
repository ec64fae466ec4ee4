"""A quick attacker for a column of a file, its names or its row order: a few features, one of which may tell."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat.core.data.stored import precision
from privplat.core.interface.classes import Attack
from privplat.core.interface.data import Rows, Task
from privplat.core.interface.sources import Array
from privplat.targets import KINDS, kind_of
from privplat.targets.pairs import share_below

MOST_FEATURES, MOST_ROWS = 24, 4000
_COLUMNS_AT_ONCE = 128
_THUMBNAIL = 8


class Scan(Attack):
    """Screens every feature, and every bit of the whole numbers, then learns from the best with a random forest."""

    name = "scan"
    targets = tuple(KINDS)
    releases = ("vectors",)
    specialist = True

    def released_gallery(self) -> bool:
        return True

    def guess(self, task: Task) -> Tensor:
        if task.gallery is not None:
            return self._link(task, task.gallery)
        if not (kind := kind_of(task.target)).guesses_images:
            labels = task.learn.labels[task.target.name]
            numbers = self._regress(task, *kind.as_numbers(task.target, labels)).numpy()
            return torch.from_numpy(kind.as_guess(task.target, labels, numbers))
        images = task.learn.images
        small = torch.cat([F.adaptive_avg_pool2d(batch, _THUMBNAIL) for batch in images.batches()])
        mean = torch.stack([batch.sum(0) for batch in images.batches()]).sum(0) / len(images)
        change = self._regress(task, (small - small.mean(0)).flatten(1).cpu().numpy(), np.ones(len(small)))
        change = F.interpolate(change.to(mean).view(-1, *small.shape[1:]), mean.shape[1:], mode="bilinear")
        return (mean + change).clamp(0, 1)

    def _regress(self, task: Task, outputs: Array, weights: Array) -> Tensor:
        from sklearn.ensemble import RandomForestRegressor

        centred = (outputs - outputs.mean(axis=0)).astype(np.float32)

        def merit(features: Array) -> Array:
            features = features - features.mean(axis=0)
            return np.square(features.T @ centred).sum(axis=1) / (np.square(features).sum(axis=0) + 1e-30)

        own, victims = _screened([task.learn_release, task.victims], merit)
        forest = RandomForestRegressor(
            20,
            min_samples_leaf=5,
            max_features=0.3,
            max_samples=min(len(own), MOST_ROWS),
            random_state=self.context.seed,
        )
        return torch.from_numpy(forest.fit(own, outputs, weights).predict(victims))

    def _link(self, task: Task, gallery: Rows) -> Tensor:
        """By closeness in the one feature that best tells the attacker's own subjects apart."""
        subjects = task.learn.subjects
        order = np.argsort(subjects, kind="stable")
        pairs = np.stack([order[:-1], order[1:]])
        same = pairs[:, subjects[pairs[0]] == subjects[pairs[1]]][:, :MOST_ROWS]
        chance = np.random.default_rng(self.context.seed).integers(len(subjects), size=(2, MOST_ROWS))

        def merit(features: Array) -> Array:
            near, far = (np.abs(features[first] - features[second]).T for first, second in (same, chance))
            return np.array([share_below(*gaps).mean() if same.size else 0 for gaps in zip(far, near, strict=True)])

        _, probes, known = _screened([task.learn_release, task.victims, gallery], merit, most=1)
        return torch.from_numpy(-np.abs(probes - known.T))


def _screened(parts: list[Rows], merit: Callable[[Array], Array], most: int = MOST_FEATURES) -> list[Array]:
    """The features that have the most merit in the first part."""
    best, merits = np.zeros((sum(map(len, parts)), 0), np.float32), np.zeros(0)
    for start in range(0, parts[0].shape[1], _COLUMNS_AT_ONCE):
        block = np.vstack([part[:, start : start + _COLUMNS_AT_ONCE].cpu().numpy() for part in parts])
        bits = precision.bits(precision.codes(block))
        # Bits outnumber the numbers, and would crowd out a number that tells by no simple trend.
        for features, bonus in ((block, np.inf if 2 * parts[0].shape[1] <= most else 0), (bits, 0)):
            own = merit(features[: len(parts[0])].astype(np.float32)) + bonus
            chosen = np.argsort(-own, kind="stable")[:most]
            best, merits = np.hstack([best, features[:, chosen]]), np.concatenate([merits, own[chosen]])
        chosen = np.argsort(-merits, kind="stable")[:most]
        best, merits = best[:, chosen], merits[chosen]
    return np.split(best, np.cumsum(list(map(len, parts)))[:-1])
