"""Links noisy vectors to undefended images through the defense's public encoder, which adds no noise."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.encoders import clean_codes
from privplat.toolkit.linear import Ridge, Scaler, group_means, subject_folds
from privplat.toolkit.matching import Matcher
from privplat.toolkit.principal import Span

MOST_AXES = 32


class Likelihood(Matcher):
    """The odds of a person's releases, given the clean code of an image in the gallery, by a linear Gaussian model."""

    variant = "likelihood"
    releases = ("vectors",)
    knows = "informed"
    pools = True
    utility = False

    gallery: Literal["original"] = "original"

    def embed(self, rows: Rows) -> Tensor:
        """The release to expect of another photo of each image's person."""
        return self._expect(self._codes(outputs_of(self._encode, rows))).double()

    def prepare(self, task: Task) -> None:
        subjects, encode = task.learn.subjects, task.public().get("encoder")
        others = np.bincount(subjects)[subjects] - 1
        if encode is None or np.count_nonzero(others) < 4:
            raise NotApplicable
        self._encode = lambda images: encode(images).flatten(1)
        codes, paired = clean_codes(task, self._encode), others.nonzero()[0].tolist()
        self._codes, self._releases = (Span(one, Scaler(one), MOST_AXES) for one in (codes, task.learn_release))
        codes, releases = self._codes(codes), self._releases(task.learn_release)
        count = releases.new_tensor(others[:, None])
        elsewhere = ((group_means(releases, subjects) * (count + 1) - releases) / count.clamp(min=1))[paired]
        self._expect = Ridge(codes[paired], elsewhere, subject_folds(subjects[paired], 5, self.context.seed))
        misses = elsewhere - self._expect(codes[paired])
        self._same, self._anyone = (torch.linalg.pinv(one.T @ one / len(one)) for one in (misses, elsewhere))

    def match(self, task: Task) -> Tensor:
        assert task.gallery is not None and task.pseudonyms is not None
        probes, expected = group_means(self._releases(task.victims), task.pseudonyms), self.embed(task.gallery)
        strange = ((probes @ (self._anyone - self._same)) * probes).sum(1, keepdim=True)
        return strange + 2 * probes @ self._same @ expected.T - ((expected @ self._same) * expected).sum(1)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Likelihood]
