"""Inverts a release that is linear in the image, by asking the defense what it makes of each cosine wave."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from privplat import Attack, NotApplicable, Task
from privplat.plugins.attacks.inversion.linear import RIDGE_SIDE
from privplat.toolkit.batches import each, mean_of
from privplat.toolkit.decoding.arrays import sample
from privplat.toolkit.filters import shrunk, with_coarse

MOST_FREQUENCIES, MOST_COLUMNS, MOST_ROWS = 32, 8192, 1024
BEND = 0.1
"""How far a blend's release may lie from the middle of two releases, as a share of their distance."""
WAVES_SHARE = 0.25
"""The weight of the waves in the prior. The attacker's images have the rest."""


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
        rows, device = np.sort(sample(len(task.learn.images), MOST_ROWS)), task.victims.device
        images, side = task.learn.images.take(rows), task.learn.images.shape[-1]
        columns = torch.from_numpy(sample(task.victims.shape[1], MOST_COLUMNS)).to(device)
        # A narrow release tells too little of fine waves to be worth their queries.
        waves = Waves(side, min(side, MOST_FREQUENCIES, max(8, math.isqrt(2 * len(columns)))), device)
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
        spread, weight = (WAVES_SHARE * amplitudes.square().mean(0)).sqrt(), math.sqrt((1 - WAVES_SHARE) / len(rows))
        solve = _posterior(torch.cat([spread[:, None] * responses, weight * release]) * scale)

        def restored(batch: Tensor) -> Tensor:
            of_waves, of_own = solve((batch[:, columns] - centre) * scale).split([waves.count, len(rows)], 1)
            start = mean + waves.images(of_waves * spread)
            mix = (weight * of_own @ own.flatten(1)).unflatten(1, own.shape[1:])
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


def _posterior(effects: Tensor) -> Callable[[Tensor], Tensor]:
    """The mean of standard normal causes, given the sum of their `effects` [causes, D] and standard normal noise."""
    wide = effects.shape[1] > len(effects)
    gram = (effects @ effects.T if wide else effects.T @ effects).double()
    factors = torch.linalg.lu_factor(gram + torch.eye(len(gram), device=gram.device))

    def divided(rows: Tensor) -> Tensor:
        return torch.linalg.lu_solve(*factors, rows.T.double()).T.float()

    return lambda seen: divided(seen @ effects.T) if wide else divided(seen) @ effects.T
