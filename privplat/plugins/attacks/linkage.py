"""The matchers that link releases by linear algebra, with their settings chosen on the attacker's held-out subjects."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.toolkit.batches import Data
from privplat.toolkit.linear import COARSE_SIDE, Ridge, Scaler, coarse_scalers, group_means, subject_folds
from privplat.toolkit.matching import Matcher
from privplat.toolkit.principal import Span
from privplat.toolkit.views import VIEWS, variations

QUERIES = 8
MOST_AXES = 1024


class Linkage(Matcher):
    knows = "informed"
    trial_images = 2000

    @abstractmethod
    def learn(self, releases: Rows, subjects: np.ndarray) -> Iterator[None]:
        """Learn with each of its settings in turn, pausing after each."""

    def prepare(self, task: Task) -> None:
        if task.victims.kind == "images" and not self.released_gallery():
            raise NotApplicable
        subjects = task.learn.subjects
        held = subject_folds(subjects, 2, self.context.seed)[0]
        release = task.learn_release.take(held)
        trial = replace(task, learn=replace(task.learn, subjects=subjects[held]), learn_release=release)
        merits = [self.trial(trial, release)[0] for _ in self.learn(task.learn_release.take(~held), subjects[~held])]
        for merit, _ in zip(merits, self.learn(task.learn_release, subjects), strict=True):
            if merit == max(merits):
                break

    def sides(self, task: Task) -> tuple[Rows, Rows]:
        probes, gallery = super().sides(task)
        return probes, gallery if self.released_gallery() else self.as_released(task, gallery)

    def as_released(self, task: Task, gallery: Rows) -> Rows:
        """The undefended gallery, passed through the defense. If that is random, several passes average its noise."""
        passes = 1 if torch.equal(task.query(gallery[:2]), task.query(gallery[:2])) else QUERIES
        means = [torch.stack([task.query(batch) for _ in range(passes)]).mean(0) for batch in gallery.batches()]
        return Rows(torch.cat(means).cpu().numpy(), gallery.device)


def learned_map(own: Rows, outputs: Data, subjects: np.ndarray, seed: int) -> Callable[[Rows], Tensor]:
    """Ridge regression, from images or from features of them."""
    span = Span(own, Scaler(own, COARSE_SIDE), MOST_AXES)
    ridge = Ridge(span(own), outputs, subject_folds(subjects, 4, seed))
    return lambda rows: ridge(span(rows))


class Cosine(Linkage):
    """The cosine of vectors, as they are or more or less whitened: whichever links the attacker's own subjects best."""

    variant = "cosine"
    releases = ("vectors",)

    def embed(self, rows: Rows) -> Tensor:
        return rows[:].double() if self._axes is None else self._scale(rows[:]) @ self._axes

    def learn(self, releases: Rows, subjects: np.ndarray) -> Iterator[None]:
        self._scale = Scaler(releases)
        span = Span(releases, self._scale)
        spread, axes = span.spread, span.axes
        for power in (0, 0.5, 1, None):  # 0 standardises, and 1 whitens fully.
            self._axes = None if power is None else axes / (spread + 1e-3 * spread[0] + 1e-12) ** power
            yield


class Mapped(Cosine):
    """For vectors that the attacker cannot make: the gallery goes through a map that its own pairs have taught it."""

    variant = "mapped"
    utility = False

    gallery: Literal["original"] = "original"
    features: str | None = None
    """The fixed model whose outputs it maps. With none, it maps the pixels."""

    def expand(self) -> Sequence[Self]:
        return variations(self, [{}, *({"features": one["view"]} for one in VIEWS)])

    def view_of_originals(self) -> str | None:
        return self.features

    def prepare(self, task: Task) -> None:
        if task.runnable:
            raise NotApplicable
        self._map = learned_map(task.learn.images, task.learn_release, task.learn.subjects, self.context.seed)
        super().prepare(task)

    def as_released(self, task: Task, gallery: Rows) -> Rows:
        return Rows(self._map(gallery).cpu().numpy(), gallery.device)


class Learned(Linkage):
    """A learned metric (PLDA): it trusts the directions in which one person's releases agree and people differ."""

    variant = "learned"
    releases = ("images", "vectors")
    cosines: ClassVar[tuple[bool, ...]] = (True, False)
    """Whether to compare by the cosine or by the odds: the ways that it tries."""

    def embed(self, rows: Rows) -> Tensor:
        return self._span(rows) @ self._rotation

    def similarity(self, probes: Tensor, gallery: Tensor) -> Tensor:
        """The log likelihood ratio of one person against two, or the cosine with the same weights."""
        between = self._between
        weights = between / (2 * between + 1)
        if self._cosine:
            return F.normalize(probes * weights.sqrt()) @ F.normalize(gallery * weights.sqrt()).T
        first, second = (side.square() @ (weights * between / (2 * between + 2)) for side in (probes, gallery))
        return (probes * weights) @ gallery.T - first[:, None] - second

    def learn(self, releases: Rows, subjects: np.ndarray) -> Iterator[None]:
        for scale in coarse_scalers(releases):
            self._span = Span(releases, scale, MOST_AXES)
            yield from self._learn_in_span(releases, subjects)

    def _learn_in_span(self, releases: Rows, subjects: np.ndarray) -> Iterator[None]:
        vectors, spread = self._span(releases), self._span.spread
        deviations = group_means(vectors, subjects).sub_(vectors)
        within = deviations.T @ deviations / max(1, len(subjects) - len(set(subjects.tolist())))
        variances, directions = torch.linalg.eigh(within)
        for shrinkage in (0.3, 3, 0.03, 1e-6):
            whiten = directions / (variances.clamp(min=0) + shrinkage * spread.square().mean() + 1e-30).sqrt()
            total, rotation = torch.linalg.eigh(whiten.T @ (spread.square()[:, None] * whiten))
            self._rotation = whiten @ rotation
            self._between = (total - (self._rotation * (within @ self._rotation)).sum(0)).clamp(min=0)
            for cosine in self.cosines:
                self._cosine = cosine
                yield


class LearnedSets(Learned):
    """The learned metric's odds for all of a person's probes at once, which trust their mean by how many they are."""

    variant = "sets"
    pools = True
    utility = False
    cosines = (False,)

    gallery: Literal["released"] = "released"

    def prepare(self, task: Task) -> None:
        if np.bincount(task.learn.subjects).max() < 3:  # One of a person's photos is in the gallery.
            raise NotApplicable
        super().prepare(task)

    def match(self, task: Task) -> Tensor:
        assert task.pseudonyms is not None
        probes, gallery = map(self.embed, self.sides(task))
        counts = probes.new_tensor(np.bincount(task.pseudonyms)[task.pseudonyms])[:, None]
        doubt = self._between / (1 + counts * self._between)
        expected, sure = counts * doubt * group_means(probes, task.pseudonyms), 1 / (1 + doubt)
        own = (sure.log() - sure * expected.square()).sum(1, keepdim=True)
        return own + 2 * (sure * expected) @ gallery.T - (sure - 1 / (1 + self._between)) @ gallery.square().T


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Cosine, Mapped, Learned, LearnedSets]
