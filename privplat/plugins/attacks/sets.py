"""Attacks on a person's whole set of releases."""

from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import Attack, Rows, Task, hookimpl
from privplat.plugins.attacks.pooled import Pooling
from privplat.targets import kind_of
from privplat.toolkit.batches import each
from privplat.toolkit.digits.evidence import Numbers, standardised
from privplat.toolkit.digits.parities import telling_pairs
from privplat.toolkit.digits.screening import ScreenedHead
from privplat.toolkit.linear import Scaler, group_means
from privplat.toolkit.principal import Span
from privplat.toolkit.set_features import comovement, coordinate_features, for_each_row, sets_of, shape_features

MOST_ROWS, MOST_PEOPLE, MOST_COORDINATES = 1200, 3000, 1024
COMPONENTS, THUMBNAIL, PIXELS = 8, 8, 192


class LabelSets(Pooling):
    """A forest or ridge regression on how many releases a person has, and on how they spread."""

    name = "attribute"
    variant = "sets"
    targets: ClassVar[tuple[str, ...]] = ("label",)

    def guess(self, task: Task) -> Tensor:
        groups, kind, labels = self.groups(task), kind_of(task.target), task.learn.labels[task.target.name]
        numbers, weights = kind.as_numbers(task.target, labels)
        rows, learned = _some_people(task.learn.subjects, weights, self.context.seed)
        own, subjects = task.learn_release.take(rows), task.learn.subjects[rows]
        self._fit(own, subjects, numbers[rows])
        features = [(one.ravel(), self._features(own, one)[learned[one.ravel()]]) for one in sets_of(subjects)]
        rows = rows[np.concatenate([one[learned[one]] for one, _ in features])]
        subjects = task.learn.subjects[rows]
        weights = _by_person(subjects, kind.as_numbers(task.target, labels[rows])[1])
        head = ScreenedHead(
            np.vstack([one for _, one in features]), numbers[rows], weights, subjects, self.context.seed
        )
        guessed = np.zeros((len(groups), numbers.shape[1]))
        for sets in sets_of(groups):
            guessed[sets.ravel()] = head(self._features(task.victims, sets))
        return torch.from_numpy(kind.as_guess(task.target, labels, guessed))

    def _fit(self, own: Rows, subjects: np.ndarray, numbers: np.ndarray) -> None:
        """Learn the coordinates, and which pairs of them move together in a way that tells."""
        sample = each(_vectors, own)
        self._scale = Scaler(sample)
        self._span = Span(sample[:MOST_ROWS], self._scale, COMPONENTS)
        values = each(self._coordinates, sample).cpu()
        deviations = standardised((values - group_means(values, subjects)).numpy())
        pairs = telling_pairs(deviations, Numbers(numbers, subjects))
        # The head cannot tell that these were picked from many, so they must stand out with each person counted once.
        sets = list(sets_of(subjects))
        moved = np.vstack([comovement(values.numpy()[one], pairs) for one in sets])
        people = Numbers(np.vstack([numbers[one].mean(axis=1) for one in sets]), np.arange(len(moved)))
        self._pairs = pairs[people.of(moved).reshape(2, -1).max(axis=0) > 2 * np.log(values.shape[1])]

    def _coordinates(self, vectors: Tensor) -> Tensor:
        """The leading components, and then the standardised coordinates."""
        return torch.cat([self._span(vectors), self._scale(vectors)[:, :MOST_COORDINATES]], 1).float()

    def _features(self, release: Rows, sets: np.ndarray) -> np.ndarray:
        vectors = each(_vectors, release.take(sets.ravel()))
        raw, scaled, values = (
            one.cpu().numpy().reshape(*sets.shape, -1)
            for one in (vectors, self._scale(vectors), self._coordinates(vectors))
        )
        together = for_each_row(comovement(values, self._pairs), sets.shape[1])
        parts = [shape_features(scaled), shape_features(raw).clip(-1e15, 1e15), together, coordinate_features(values)]
        return np.concatenate(parts, axis=2, dtype=np.float32).reshape(sets.size, -1)


class QuantitySets(LabelSets):
    """A forest or ridge regression on how many releases a person has, and on how they spread."""

    name = "regression"
    targets = ("quantity",)


class MembershipSets(LabelSets):
    """A forest or ridge regression on how many releases a person has, and on how they spread."""

    name = "membership"
    targets = ("membership",)


def _vectors(batch: Tensor) -> Tensor:
    """An image becomes a thumbnail, and some single pixels for the fine detail that a thumbnail averages away."""
    if batch.ndim == 2:
        return batch
    if max(batch.shape[2:]) <= THUMBNAIL:
        return batch.flatten(1)
    places = torch.as_tensor(np.random.default_rng(0).integers(batch[0].numel(), size=PIXELS), device=batch.device)
    return torch.cat([F.adaptive_avg_pool2d(batch, THUMBNAIL).flatten(1), batch.flatten(1)[:, places]], 1)


def _some_people(subjects: np.ndarray, weights: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """All rows of some people, rare classes first, and a mask of the few rows of each that are learned from."""
    rng = np.random.default_rng(seed)
    _, person, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    people = np.argsort(rng.exponential(size=len(sizes)) * sizes / np.bincount(person, weights))[:MOST_PEOPLE]
    rows = rng.permutation(np.flatnonzero(np.isin(person, people)))
    rows = rows[np.argsort(person[rows], kind="stable")]
    turn = np.arange(len(rows)) - np.searchsorted(person[rows], person[rows])
    return rows, turn < max(1, MOST_ROWS // len(people))


def _by_person(subjects: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row's share of its person, scaled so that the rows of one weight, which is one class, keep their total."""
    shares, alike = 1 / np.bincount(subjects)[subjects], np.unique(weights, return_inverse=True)[1]
    return np.asarray(shares * (np.bincount(alike, weights) / np.bincount(alike, shares))[alike])


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [LabelSets, QuantitySets, MembershipSets]
