"""Attackers who know which releases are of one person, as a pseudonym tells, and pool them to average noise away."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self, get_args

import numpy as np
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.plugins.attacks.inversion.linear import LinearInverse
from privplat.toolkit.batches import each
from privplat.toolkit.linear import group_means, means_by_group

Classifiers = Literal["all", "linear", "mlp", "informed", "components"]
NaiveClassifiers = Literal["all", "plain", "naive", "purified"]
Matchers = Literal["all", "learned", "informed"]

SHARES = (0.5, 1)


class Pooling(Attack):
    variant = "pooled"
    pools = True
    utility = False

    def groups(self, task: Task) -> np.ndarray:
        assert task.pseudonyms is not None
        # One lineup of several may have nobody to pool, so the attacker's own subjects have a say.
        several = np.bincount(task.learn.subjects).max() - (task.gallery is not None) > 1
        if np.bincount(task.pseudonyms).max() < 2 and not several:
            raise NotApplicable
        return task.pseudonyms


class PoolingGuesses(Pooling):
    """Pools the guesses of another attack: the one that `of` names, or each of `sources`."""

    sources: ClassVar[tuple[str, ...]]

    of: str

    def expand(self) -> Sequence[Self]:
        chosen = self.sources if self.of == "all" else [self.of]
        return [type(self)(**self.parameters | {"of": source}) for source in chosen]


class PoolingLabels(PoolingGuesses):
    name = "attribute"
    targets = ("label",)

    def builds_on(self) -> Mapping[str, str]:
        return {"alone": f"attribute:{self.of}"}

    def guess(self, task: Task) -> Tensor:
        groups, scores = self.groups(task), task.earlier["alone"][:]
        evidence = scores if self.of == "components" else scores.clamp(min=1e-30).log()  # An SVM gives margins.
        others = group_means(evidence, groups) * evidence.new_tensor(np.bincount(groups)[groups, None]) - evidence
        pooled = evidence + _agreement(task.learn.labels[task.target.name], task.learn.subjects) * others
        return pooled.log_softmax(1)


class PooledLabel(PoolingLabels):
    """A classifier's evidence, added up over a person's releases as far as one person's labels agree."""

    sources = get_args(Classifiers)[1:]

    of: Classifiers = "all"


class PooledNaive(PoolingLabels):
    """A naive classifier's evidence, added up in the same way: perturbations that push both ways cancel."""

    variant = "pooled-naive"
    knows = "naive"
    releases: ClassVar[tuple[str, ...]] = ("images",)
    sources = get_args(NaiveClassifiers)[1:]

    of: NaiveClassifiers = "all"


class PooledIdentity(PoolingGuesses):
    """A matcher's similarities, averaged over all probes of one person."""

    name = "matcher"
    targets = ("identity",)
    sources = get_args(Matchers)[1:]

    of: Matchers = "all"

    def builds_on(self) -> Mapping[str, str]:
        return {"alone": f"matcher:{self.of},gallery=released"}

    def released_gallery(self) -> bool:
        return True

    def guess(self, task: Task) -> Tensor:
        return group_means(task.earlier["alone"][:], self.groups(task))


class PooledPixels(Pooling):
    """Ridge regression from a release that is blended with the mean of its person's releases."""

    name = "inversion"
    targets = ("pixels",)

    def guess(self, task: Task) -> Tensor:
        groups, subjects = self.groups(task), task.learn.subjects
        own, images = task.learn_release, task.learn.images

        def blended(share: float, rows: Rows, people: np.ndarray) -> Tensor:
            means, places = means_by_group(rows, people)
            return each(lambda batch, place: batch.lerp(means[place], share), rows, places)

        fits = (
            (one, LinearInverse(blended(one, own, subjects), images, subjects, self.context.seed)) for one in SHARES
        )
        share, inverse = min(fits, key=lambda fit: fit[1].ridge.error)
        return inverse.guess(blended(share, task.victims, groups))


def _agreement(labels: np.ndarray, subjects: np.ndarray) -> float:
    """How often two images of one person share their label: 0 by chance, 1 always, and below 0 for left and right."""
    counts = np.zeros((subjects.max() + 1, labels.max() + 1))
    np.add.at(counts, (subjects, labels), 1)
    sizes = counts.sum(axis=1)
    pairs, chance = (sizes * (sizes - 1)).sum(), ((counts.sum(axis=0) / len(labels)) ** 2).sum()
    return float(((counts * (counts - 1)).sum() / pairs - chance) / (1 - chance)) if pairs and chance < 1 else 1.0


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [PooledLabel, PooledNaive, PooledIdentity, PooledPixels]
