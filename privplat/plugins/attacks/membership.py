"""Was this person in the defender's training data? The attacker holds their photos, and the releases of them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.plugins.attacks.inversion.linear import LinearInverse
from privplat.toolkit.batches import each, joined
from privplat.toolkit.classifiers import Grid, GridSearched, Transform
from privplat.toolkit.filters import resized
from privplat.toolkit.linear import COARSE_SIDE, Scaler, group_means, subject_folds
from privplat.toolkit.principal import Span, principal_axes

SIDE = 32
COMPONENTS, MOST_COMPONENTS = 64, 512
_TINY = 1e-12


def _lengths(rows: Tensor) -> Tensor:
    return (rows.flatten(1).double().square().mean(1) + _TINY).log()


def _distances(first: Tensor, second: Tensor) -> Tensor:
    return _lengths(first - second)


def _both(function: Callable[[Tensor], Tensor], groups: Sequence[Rows]) -> Tensor:
    """For the attacker's rows and then the victims'."""
    return joined((function(batch) for rows in groups for batch in rows.batches()), sum(map(len, groups)))


class Threshold(Attack):
    """One fixed sign of having been trained on: a release that is close to its image, or a long vector."""

    name = "membership"
    variant = "threshold"
    targets = ("membership",)
    knows = "naive"
    specialist = True
    pools = True

    def guess(self, task: Task) -> Tensor:
        assert task.suspects is not None and task.pseudonyms is not None
        own, victims = (
            each(_distances, releases, images) if releases.kind == "images" else each(_lengths, releases)
            for releases, images in ((task.learn_release, task.learn.images), (task.victims, task.suspects))
        )
        members = own.new_tensor(task.learn.labels["membership"])
        sign = (own @ (members - members.mean())).sign()
        return F.pad(sign * group_means(victims, task.pseudonyms)[:, None], (1, 0))


class Learned(GridSearched):
    """A classifier of known members and non-members, on the release and on how well it fits its image."""

    name = "membership"
    variant = "learned"
    targets = ("membership",)
    releases = ("images", "vectors")
    pools = True
    grid: ClassVar[Grid] = {"model": [1, 100, "forest"], "with_release": [False, True]}

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        """The signals and then the release's principal components, each averaged over a person."""
        assert task.suspects is not None and task.pseudonyms is not None
        count = len(task.learn_release)
        releases = _both(Tensor.detach, (task.learn_release, task.victims))
        scaled = Scaler(task.learn_release, COARSE_SIDE)
        span = Span(task.learn_release, scaled, MOST_COMPONENTS if releases.ndim == 2 else COMPONENTS)
        components = span(releases)
        signals = [each(lambda batch: _lengths(scaled(batch)), releases), _lengths(components / (span.spread + _TINY))]
        signals.append(releases.flatten(1).amax(1).double())
        with suppress(NotApplicable):  # A table may have no images.
            signals += self._fit_to_images(task, releases, (task.learn.images, task.suspects))
        self._signals = len(signals)
        columns = torch.column_stack([*signals, components])
        own, victims = group_means(columns[:count], task.learn.subjects), group_means(columns[count:], task.pseudonyms)
        scale = Scaler(own)
        return scale(own), scale(victims)

    def transform(self, settings: dict[str, Any], features: np.ndarray, labels: np.ndarray) -> Transform:
        return lambda rows: rows if settings["with_release"] else rows[:, : self._signals]

    def estimator(self, settings: dict[str, Any], features: int, final: bool) -> Any:
        from sklearn.ensemble import RandomForestClassifier
        from sklearn.linear_model import LogisticRegression

        if settings["model"] == "forest":
            return RandomForestClassifier(200 if final else 50, min_samples_leaf=3, random_state=self.context.seed)
        return LogisticRegression(C=settings["model"] / features, max_iter=200)

    def _fit_to_images(self, task: Task, releases: Tensor, originals: Sequence[Rows]) -> list[Tensor]:
        """How well each release gives back its image and keeps still when that moves, and how hard the image is."""
        images = _both(lambda batch: resized(batch, min(SIDE, batch.shape[-1])), originals)
        small = releases if releases.ndim == 2 else each(lambda batch: resized(batch, images.shape[-1]), releases)
        subjects, count = task.learn.subjects, len(task.learn_release)
        restored, typical = (images.new_zeros(len(images), dtype=torch.float64) for _ in range(2))
        masks = subject_folds(subjects, 2, self.context.seed)
        # Each row is judged by one model that never saw it, so the attacker's rows look like the victims'.
        for number, held in enumerate(masks):
            learn = np.flatnonzero(~held)
            judged = np.concatenate([np.flatnonzero(held), count + np.arange(number, len(task.victims), len(masks))])
            inverse = LinearInverse(small[learn], images[learn], subjects[learn], self.context.seed)
            mean = images[learn].mean(0)
            axes, _ = principal_axes((images[learn] - mean).flatten(1), COMPONENTS)
            for part in np.array_split(judged, -(-len(judged) // 256)):
                centred = (images[part] - mean).flatten(1)
                restored[part] = _distances(images[part], inverse(small[part]))
                typical[part] = _distances(centred, centred @ axes @ axes.T)
        mean = images[:count].mean(0)
        signals = [restored, typical, each(lambda batch: _distances(batch, mean), images)]
        if releases.ndim == 4:
            signals.append(each(_distances, releases, _both(Tensor.detach, originals)))
        try:
            moved = _both(lambda batch: task.query(batch.roll((1, 1), (2, 3))), originals)
        except NotApplicable:  # It was made elsewhere.
            return signals
        return [*signals, each(_distances, moved, releases)]


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Threshold, Learned]
