"""An attack that links images by their keypoints."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import special
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.toolkit.batches import each
from privplat.toolkit.galleries import GalleryAttack, own_sample
from privplat.toolkit.keypoint_gallery import KeypointGallery
from privplat.toolkit.keypoints import CHANGES, Change, Keypoints, detect

OWN_PAIRS, TRIAL_IMAGES, FEWEST_GENUINE = 32, 128, 24
FALSE_ACCEPTS = 0.01
CLEAR = 10
"""The score from which a release plainly shows its own original."""
FEWEST_OTHERS = 48
"""Among so many, the median is an impostor's score."""


class KeypointMatcher(GalleryAttack):
    """SIFT keypoints with a geometric check, which withstand turns, shifts, crops, scaling, flips and negatives."""

    variant = "keypoints"

    def prepare(self, task: Task) -> None:
        rows = own_sample(task.learn.subjects, TRIAL_IMAGES, self.context.seed)
        releases, originals = detect(task.learn_release.take(rows)), detect(task.learn.images.take(rows[:OWN_PAIRS]))
        if not any(releases):
            raise NotApplicable
        seen = _changes_seen(releases[:OWN_PAIRS], originals)
        clear = len(seen) > len(originals) / 2
        # Where little of an original survives, as after a heavy blur, its release may still match another release.
        self._queries = task.runnable and not (clear or self.released_gallery())
        alike = self._queries or self.released_gallery()
        if not (alike or seen):
            raise NotApplicable
        between = {(a ^ c, b ^ d) for a, b in seen for c, d in seen} if alike else set(seen)
        self._changes = sorted(between) if clear else CHANGES
        _, first, person = np.unique(task.learn.subjects[rows], return_index=True, return_inverse=True)
        others = np.setdiff1d(np.arange(len(rows)), first)
        if len(others) >= FEWEST_GENUINE and len(first) > 1:  # Fewer cannot show that there is nothing to match.
            gallery = (task.learn_release if alike else task.learn.images).take(rows[first])
            if not _links(self._scores([releases[row] for row in others], gallery), person[others]):
                raise NotApplicable

    def match(self, task: Task) -> Tensor:
        probes, gallery = self.sides(task)
        if self._queries:
            gallery = Rows(each(task.query, gallery).cpu().numpy())
        return torch.from_numpy(self._scores(detect(probes), gallery)).to(probes.device)

    def _scores(self, probes: Sequence[Keypoints], images: Rows) -> np.ndarray:
        gallery = KeypointGallery(detect(images))
        scores = 0.1 + np.stack([gallery.scores(probe, self._changes).max(0) for probe in self.context.track(probes)])
        # Some images match everyone a little. Dividing keeps a sure match far ahead when a person's probes are pooled.
        for axis in (1, 0):
            if scores.shape[axis] >= FEWEST_OTHERS:
                scores /= np.median(scores, axis, keepdims=True)
        return scores


def _changes_seen(releases: Sequence[Keypoints], originals: Sequence[Keypoints]) -> list[Change]:
    """One for each release that clearly matches its own original."""
    seen = []
    for release, original in zip(releases, originals, strict=True):
        scores = KeypointGallery([original]).scores(release, CHANGES)[:, 0]
        if scores.max() > CLEAR + 2 * np.median(scores):
            seen.append(CHANGES[scores.argmax()])
    return seen


def _links(scores: np.ndarray, own: np.ndarray) -> bool:
    """Whether more probes stand out against their own person, in column `own`, than would by chance."""
    genuine = own[:, None] == np.arange(scores.shape[1])
    hits = (scores[genuine] > np.quantile(scores[~genuine], 1 - FALSE_ACCEPTS)).sum()
    return bool(special.bdtrc(hits - 1, len(own), FALSE_ACCEPTS) < 0.03)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [KeypointMatcher]
