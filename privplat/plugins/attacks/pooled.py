"""Attackers who know which releases are of one person, as a pseudonym tells, and pool them to average noise away."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Target, Task, hookimpl, unknown
from privplat.plugins.attacks.inversion.linear import LinearInverse
from privplat.targets.pooling import agreement, pooled
from privplat.toolkit.batches import each
from privplat.toolkit.linear import group_means, means_by_group
from privplat.toolkit.views import DECODED, LINKING_VIEWS, RESTORED_VIEWS, VIEWS, variations

Settings = Sequence[Mapping[str, str]]
Sources = Mapping[str, Settings]

BOTH_GALLERIES: Settings = [{}, {"gallery": "original"}]
RECOGNISERS = ("facenet", "arcface")
MARGINS = ("svm", "components", "discriminant")
"""These give margins. The other classifiers give chances."""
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
    """Pools the guesses of the member of its family that `of` names, or of each of `sources`."""

    relays = True
    sources: ClassVar[Sources]
    """For each, the settings with which it is pooled."""

    of: str = "all"

    def check(self) -> None:
        if self.of not in ("all", *self.sources):
            raise unknown(f"{self.full_name()} source", self.of, ["all", *self.sources])

    def expand(self) -> Sequence[Self]:
        named = {of: type(self)(**self.parameters | {"of": of}) for of in self.sources if self.of in ("all", of)}
        return [one for of, attack in named.items() for one in variations(attack, self.sources[of])]

    def builds_on(self) -> Mapping[str, str]:
        return {"alone": f"{self.name}:{self.of}"}


class PoolingLabels(PoolingGuesses):
    name = "attribute"
    targets = ("label",)

    def guess(self, task: Task) -> Tensor:
        groups, scores = self.groups(task), task.earlier["alone"][:]
        evidence = scores if self.of in MARGINS else scores.clamp(min=1e-30).log()
        share = agreement(task.learn.labels[task.target.name], task.learn.subjects)
        return torch.from_numpy(pooled(evidence.cpu().numpy(), groups, share)).log_softmax(1)


class PooledLabel(PoolingLabels):
    """A classifier's evidence, added up over a person's releases as far as one person's labels agree."""

    sources: ClassVar[Sources] = {of: [{}] for of in ("linear", "mlp", "informed", *MARGINS)} | {"frozen": VIEWS}


class PooledNaive(PoolingLabels):
    """A naive classifier's evidence, added up in the same way: perturbations that push both ways cancel."""

    variant = "pooled-naive"
    knows = "naive"
    sources: ClassVar[Sources] = {of: [{}] for of in ("plain", "naive", "purified")} | {
        "frozen-naive": [*VIEWS, *RESTORED_VIEWS]
    }


class PooledIdentity(PoolingGuesses):
    """A matcher's similarities, averaged over all probes of one person."""

    name = "matcher"
    targets = ("identity",)
    sources: ClassVar[Sources] = {
        "learned": BOTH_GALLERIES,
        "informed": [{}],
        "correlation": BOTH_GALLERIES,
        "keypoints": [*BOTH_GALLERIES, DECODED],
        **dict.fromkeys(RECOGNISERS, BOTH_GALLERIES),
        "frozen": [{**gallery, **view} for gallery in BOTH_GALLERIES for view in VIEWS],
        "frozen-restored": [{"gallery": "original", **one} for one in LINKING_VIEWS],
    }

    gallery: Literal["released", "original"] = "released"

    @property
    def recognises_faces(self) -> bool:
        return self.of in RECOGNISERS

    def suits(self, target: Target) -> bool:
        return target.faces or not self.recognises_faces

    def builds_on(self) -> Mapping[str, str]:
        return {"alone": f"matcher:{self.of},gallery={self.gallery}"}

    def released_gallery(self) -> bool:
        return self.gallery == "released"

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
        share, inverse = min(fits, key=lambda fit: fit[1].error)
        return inverse.guess(blended(share, task.victims, groups))


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [PooledLabel, PooledNaive, PooledIdentity, PooledPixels]
