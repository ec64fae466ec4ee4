"""Inverts a release that is linear in the image, by asking the defense what it makes of each cosine wave."""

import math
from collections.abc import Callable, Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from privplat import Attack, NotApplicable, Task
from privplat.plugins.attacks.inversion.linear import RIDGE_SIDE
from privplat.toolkit.batches import each, mean_of
from privplat.toolkit.decoding.arrays import sample
from privplat.toolkit.resolution import shrunk, with_coarse

MOST_FREQUENCIES, MOST_COLUMNS, MOST_ROWS, FEWEST_HELD = 32, 8192, 1024, 32
BEND = 0.1
"""How far a blend's release may lie from the middle of two releases, as a share of their distance."""
PRIORS = list(product((0.3, 2, 0.05, 0.008), (1, 0.2, 0.04)))
"""The weight of the waves against the attacker's images, and the share of the noise that those images do not explain.
A wide release needs only the first."""


class Waves:
    """The lowest orthonormal cosines along the channels, rows and columns of an image."""

    def __init__(self, side: int, frequencies: int, device: torch.device) -> None:
        self.colours, self.lines = _cosines(3, 3).to(device), _cosines(frequencies, side).to(device)
        self.count = 3 * frequencies**2

    def amplitudes(self, images: Tensor) -> Tensor:
        return (self.colours @ (self.lines @ images @ self.lines.T).flatten(2)).flatten(1)

    def images(self, amplitudes: Tensor) -> Tensor:
        coloured = self.colours.T @ amplitudes.unflatten(1, (3, -1))
        return self.lines.T @ coloured.unflatten(2, (len(self.lines), -1)) @ self.lines


class Queried(Attack):
    """The posterior mean, where an image is a Gaussian mix of the attacker's own and of waves with their spectrum."""

    name = "inversion"
    variant = "queried"
    targets = ("pixels",)
    releases = ("vectors",)
    specialist = True
    utility = False

    def guess(self, task: Task) -> Tensor:
        if not task.runnable or not _is_linear(task):
            raise NotApplicable
        rows, device = sample(len(task.learn.images), MOST_ROWS), task.victims.device
        rows = rows[np.argsort(task.learn.subjects[rows], kind="stable")]  # Folds are then of different people.
        images, side = task.learn.images.take(rows), task.learn.images.shape[-1]
        columns = torch.from_numpy(sample(task.victims.shape[1], MOST_COLUMNS)).to(device)
        # A narrow release tells too little of fine waves to be worth their queries.
        waves = Waves(side, min(side, MOST_FREQUENCIES, max(16, math.isqrt(2 * len(columns)))), device)
        responses = _responses(task, waves, columns)

        mean = mean_of(Tensor.detach, images).float()
        own = each(lambda batch: shrunk(batch - mean, RIDGE_SIDE), images)
        amplitudes = each(lambda batch: waves.amplitudes(batch - mean), images)
        release = each(lambda batch: batch[:, columns], task.learn_release.take(rows))
        centre = release.mean(0)
        release -= centre
        # The responses were not fitted to these pairs, so what they leave unexplained is noise and finer detail.
        noise = (release - amplitudes @ responses).square().mean(0) + 1e-6 * len(columns) * release.square().mean(0)
        scale = torch.where(noise > 0, noise.rsqrt(), 0)
        responses, release = responses * scale, release * scale

        def held_out_error(prior: tuple[float, float]) -> float:
            error = 0.0
            for held in np.array_split(np.arange(len(rows)), 5)[: -(-5 * FEWEST_HELD // len(rows))]:
                rest = np.delete(np.arange(len(rows)), held).tolist()
                of_waves, of_own = _posterior(responses, release[rest], amplitudes[rest], *prior)(
                    release[held.tolist()]
                )
                error += (of_waves + of_own @ amplitudes[rest] - amplitudes[held.tolist()]).square().sum().item()
            return error

        narrow = len(columns) <= MOST_ROWS and len(rows) >= 5
        solve = _posterior(responses, release, amplitudes, *(min(PRIORS, key=held_out_error) if narrow else PRIORS[0]))

        def restored(batch: Tensor) -> Tensor:
            of_waves, of_own = solve((batch[:, columns] - centre) * scale)
            start = mean + waves.images(of_waves)
            mix = (of_own @ own.flatten(1)).unflatten(1, own.shape[1:])
            return with_coarse(start, shrunk(start, RIDGE_SIDE) + mix).clamp(0, 1)

        return each(restored, task.victims)


def _is_linear(task: Task) -> bool:
    picture = task.learn.images[:1]
    noise = torch.rand(picture.shape, generator=torch.Generator().manual_seed(0)).to(picture.device)
    first, blend, last = task.query(torch.cat([picture, (picture + noise) / 2, noise])).double()
    return bool((blend - (first + last) / 2).norm() < BEND * (first - last).norm())


def _cosines(count: int, length: int) -> Tensor:
    waves = torch.cos(torch.pi * torch.arange(count)[:, None] * (torch.arange(length) + 0.5) / length)
    return waves / waves.norm(dim=1, keepdim=True)


def _responses(task: Task, waves: Waves, columns: Tensor) -> Tensor:
    """[waves, columns]: how the release moves with each wave, which is laid on grey as strongly as it fits."""
    grey = task.query(torch.full_like(task.learn.images[:1], 0.5).repeat(16, 1, 1, 1))[:, columns].mean(0)

    def response(amplitudes: Tensor) -> Tensor:
        images = waves.images(amplitudes)
        gain = 0.5 / images.abs().amax((1, 2, 3), keepdim=True)
        return (task.query(0.5 + gain * images)[:, columns] - grey) / gain.flatten(1)

    return each(response, torch.eye(waves.count, device=columns.device), size=32)


def _posterior(
    responses: Tensor, release: Tensor, amplitudes: Tensor, share: float, noise: float
) -> Callable[[Tensor], Sequence[Tensor]]:
    """From a release with noise of this variance to the likeliest amounts of each wave and of each known image."""
    spread = torch.cat([share * amplitudes.square().mean(0), torch.ones_like(release[:, 0]) / len(release)]).sqrt()
    effects = spread[:, None] * torch.cat([responses, release])
    wide = effects.shape[1] > len(effects)
    gram = (effects @ effects.T if wide else effects.T @ effects).double()
    factors = torch.linalg.lu_factor(gram + noise * torch.eye(len(gram), device=gram.device))

    def divided(rows: Tensor) -> Tensor:
        return torch.linalg.lu_solve(*factors, rows.T.double()).T.float()

    def amounts(seen: Tensor) -> Sequence[Tensor]:
        causes = divided(seen @ effects.T) if wide else divided(seen) @ effects.T
        return (spread * causes).split([len(responses), len(release)], 1)

    return amounts
