"""Attacks that make the gallery look like the release, and correlate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from privplat import Attack, NotApplicable, Rows, Task, hookimpl
from privplat.toolkit.batches import each
from privplat.toolkit.galleries import GalleryAttack, own_sample
from privplat.toolkit.imitation import Imitation
from privplat.toolkit.pixel_forms import Form, forms, plain, shrunk
from privplat.toolkit.score_trial import Merits, Trial, standardised

OWN_IMAGES, PAIRS, TEST_IMAGES, PASSES = 320, 128, 8, 8
FEWEST_IMAGES, FEWEST_SUBJECTS = 6, 8
"""To learn an imitation from, and to choose among ways."""
FAITHFUL = 0.2
"""A route that misses a smaller share of the releases' variance is taken unless a better way shows."""
BATCH = 32
FAINT = 0.01
"""A defense that changes a smaller share of the variance is not worth imitating, and may be slow to run."""
BEST = 3
"""So many ways are averaged, since few subjects cannot tell which one is the best."""


@dataclass(frozen=True, eq=False)
class Route:
    """From gallery images to small images that look like their releases."""

    apply: Callable[[Tensor], Tensor]
    own: Tensor
    """What it makes of the attacker's own."""
    faithful: bool = False


@dataclass(frozen=True)
class Way:
    route: Route
    form: Form
    normalised: bool = False
    """Whether a score counts relative to those that its two images have against the attacker's own."""
    impostors: tuple[float, float] = (0, 1)
    """The mean and the spread of their scores."""


class Correlation(GalleryAttack):
    """Correlates pixels, in the ways that link the attacker's own subjects best, if they beat plain correlation."""

    variant = "correlation"

    def prepare(self, task: Task) -> None:
        rows = own_sample(task.learn.subjects, OWN_IMAGES, self.context.seed)
        self._shape = task.learn_release.shape[2:]
        releases = task.learn_release.take(rows)
        gallery = releases if self.released_gallery() else task.learn.images.take(rows)
        own = self._own = each(shrunk, releases, size=BATCH)
        routes = [Route(self._small, own)] if self.released_gallery() else list(self._routes(task, gallery))
        self._ways = [Way(route, plain) for route in routes if route.faithful][-1:]
        subjects = task.learn.subjects[rows]
        if (np.bincount(subjects) > 1).sum() >= FEWEST_SUBJECTS:
            trial = Trial(subjects, own.device)
            baseline = trial.merits(self._plain(releases, gallery))
            better = [
                (merits.overall.mean(), way) for way, merits in self._tried(trial, routes) if merits.beat(baseline)
            ]
            self._ways = [way for _, way in sorted(better, key=lambda one: -one[0])[:BEST]] or self._ways

    def match(self, task: Task) -> Tensor:
        probes, gallery = self.sides(task)
        if not self._ways:
            return self._plain(probes, gallery)
        small = each(shrunk, probes, size=BATCH)
        routes = dict.fromkeys(way.route for way in self._ways)
        routed = {route: each(route.apply, gallery, size=BATCH) for route in routes}
        return torch.stack([self._scores(way, small, routed[way.route]) for way in self._ways]).mean(0)

    def _tried(self, trial: Trial, routes: Sequence[Route]) -> Iterator[tuple[Way, Merits]]:
        for form in forms(self._own):
            probes = form(self._own)
            for route in routes:
                raw = probes @ form(route.own).T
                for normalised, scores in ((False, raw), (True, trial.normalised(raw))):
                    yield Way(route, form, normalised, trial.impostors(scores)), trial.merits(scores)

    def _scores(self, way: Way, probes: Tensor, gallery: Tensor) -> Tensor:
        first, second = each(way.form, probes), each(way.form, gallery)
        scores = first @ second.T
        if way.normalised:
            above, beside = way.form(self._own) @ second.T, first @ way.form(way.route.own).T
            scores = standardised(scores, above, 0) + standardised(scores, beside, 1)
        return (scores - way.impostors[0]) / way.impostors[1]

    def _plain(self, probes: Rows, gallery: Rows) -> Tensor:
        rows = each(lambda batch: plain(self._sized(batch)), gallery, size=BATCH)
        return each(lambda batch: plain(batch) @ rows.T, probes, size=BATCH)

    def _sized(self, images: Tensor) -> Tensor:
        same = images.shape[2:] == self._shape
        return images if same else F.interpolate(images, self._shape, mode="bilinear", antialias=True)

    def _small(self, images: Tensor) -> Tensor:
        return shrunk(self._sized(images))

    def _routes(self, task: Task, originals: Rows) -> Iterator[Route]:
        """As it is, through an imitation of the defense, and through the defense itself where that comes closer."""
        own, small = self._own, each(self._small, originals, size=BATCH)
        yield Route(self._small, small)
        variance = own.var(0, correction=0).mean().item()
        if len(own) < FEWEST_IMAGES or F.mse_loss(small, own) <= FAINT * variance:
            return
        held = min(TEST_IMAGES, len(own) // 3)
        error = F.mse_loss(Imitation(small[held:PAIRS], own[held:PAIRS])(small[:held]), own[:held]).item()
        imitation = Imitation(small[:PAIRS], own[:PAIRS])
        yield Route(lambda images: imitation(self._small(images)), each(imitation, small), error < FAITHFUL * variance)
        try:
            noise = F.mse_loss(_queried(task, 1, originals[:held]), own[:held]).item() / 2
        except NotApplicable:  # The release was made elsewhere.
            return
        if noise <= 1e-4 * variance:
            yield Route(partial(_queried, task, 1), own, True)
        elif (averaged := noise * (1 + 1 / PASSES)) < error / 2:
            query = partial(_queried, task, PASSES)
            yield Route(query, each(query, originals, size=BATCH), averaged < FAITHFUL * variance)


def _queried(task: Task, passes: int, images: Tensor) -> Tensor:
    return torch.stack([shrunk(task.query(images)) for _ in range(passes)]).mean(0)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Correlation]
