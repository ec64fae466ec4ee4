"""Inversion by a trained network."""

import copy
import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from privplat import Attack, Context, Task
from privplat.plugins.attacks.inversion.linear import LinearInverse
from privplat.toolkit.batches import Data, each, mean_of
from privplat.toolkit.draws import DRAWS, with_fresh_draws
from privplat.toolkit.linear import COARSE_SIDE, Scaler, subject_folds
from privplat.toolkit.networks import Decoder, Restorer, from_patches, to_patches
from privplat.toolkit.resolution import shrunk, with_coarse
from privplat.toolkit.training import Trainer

RATES = (4e-3, 1e-3)
DECAY = 0.1
HELD_OUT_PARTS = 5
STEPS_BETWEEN_CHECKS = 30
SHARES = [tenths / 10 for tenths in range(11)]
PROGRESS = 0.005  # The share of the held-out error that a check must remove to count as progress.
NEGLIGIBLE = 1e-9  # Far below the error of rounding to 8 bits.


class NetworkInverse:
    """A decoder for vectors, or a U-Net for images. It learns what its starting point leaves out, up to a side."""

    def __init__(self, release: Data, images: Data, context: Context, side: int) -> None:
        self.size, self.start = min(side, images.shape[-1]), _starting_point(release, images)
        self.scale = Scaler(release, self.size)
        self.network = Decoder(self.size, release.shape[1]) if len(release.shape) == 2 else Restorer()

        def missed(given: Tensor, true: Tensor) -> Tensor:
            return shrunk(true - self.start(given), self.size)

        self.unit = mean_of(lambda *pair: missed(*pair).square(), release, images).mean().sqrt().clamp(min=1e-8).float()
        inputs = each(lambda batch: self._prepare(batch).to(context.dtype), release)
        targets = each(lambda *pair: to_patches(missed(*pair) / self.unit).to(context.dtype), release, images)
        self.trainer = partial(Trainer, self.network, [inputs], [targets], context)

    def _prepare(self, release: Tensor) -> Tensor:
        scaled = self.scale(release).float()
        return scaled if release.ndim == 2 else to_patches(scaled.view(-1, 3, self.size, self.size))

    def checker(self, release: Tensor, images: Tensor) -> Callable[[], float]:
        """Gives the present error on these rows, at the network's own size."""
        inputs, start, truth = (
            each(self._prepare, release),
            each(self._coarse_start, release),
            shrunk(images, self.size),
        )
        return lambda: _error(lambda given, base: base + self._change(given), truth, inputs, start)

    def __call__(self, release: Tensor, detail: Tensor | None = None) -> Tensor:
        """What is too fine for the network comes from the images `detail`, or else from the starting point."""
        coarse = self._coarse_start(release) + self._change(self._prepare(release))
        return with_coarse(self.start(release) if detail is None else detail, coarse)

    def _coarse_start(self, release: Tensor) -> Tensor:
        return shrunk(self.start(release), self.size)

    @torch.no_grad()
    def _change(self, prepared: Tensor) -> Tensor:
        return from_patches(self.network(prepared), self.size) * self.unit


def _starting_point(release: Data, images: Data) -> Callable[[Tensor], Tensor]:
    """The mean image, plus as much of a released image as least squares lets through."""
    mean, centre = (mean_of(Tensor.detach, data).float() for data in (images, release))
    if len(release.shape) == 2:
        return lambda batch: mean.expand(len(batch), *mean.shape)
    shared = mean_of(lambda given, true: (given - centre) * (true - mean), release, images).mean()
    gain = (shared / mean_of(lambda given: (given - centre).square(), release).mean().clamp(min=1e-12)).float()
    return lambda batch: mean + gain * (batch - centre)


class PaperDecoder(Attack):
    """The colour-space paper's attacker: a decoder to RGB, trained for a fixed number of epochs (Eq. 2)."""

    name = "inversion"
    variant = "decoder"
    from_paper = True
    targets = ("pixels",)

    epochs: PositiveInt = 50
    batch: PositiveInt = 64
    size: PositiveInt = COARSE_SIDE
    """The largest side at which the network works."""

    def guess(self, task: Task) -> Tensor:
        decoder = NetworkInverse(task.learn_release, task.learn.images, self.context, self.size)
        decoder.trainer(self.batch, RATES[0]).train(self.epochs)
        return each(lambda batch: decoder(batch).clamp(0, 1), task.victims)


class Strong(Attack):
    """A decoder trained until the attacker's held-out subjects stop improving, and blended with `linear`."""

    name = "inversion"
    variant = "strong"
    targets = ("pixels",)
    fresh_draws = DRAWS

    size: PositiveInt = PaperDecoder.size
    patience: PositiveInt = 3
    """Checks without progress before the learning rate is cut. After the last cut, training stops."""

    def builds_on(self) -> Mapping[str, str]:
        return {"linear": "inversion:linear"}

    def guess(self, task: Task) -> Tensor:
        release, images, subjects = task.learn_release, task.learn.images, task.learn.subjects
        linear, masks = task.earlier["linear"], subject_folds(subjects, HELD_OUT_PARTS, self.context.seed)
        if not masks:
            return each(Tensor.detach, linear)

        held, rest = masks[0], (release.take(~masks[0]), images.take(~masks[0]))
        held_release, held_images = (each(Tensor.detach, rows.take(held)) for rows in (release, images))
        held_linear = each(LinearInverse(*rest, subjects[~held], self.context.seed), held_release)
        more = with_fresh_draws(task)
        others = np.resize(~held, len(more.learn_release))
        decoder = NetworkInverse(
            more.learn_release.take(others), more.learn.images.take(others), self.context, self.size
        )
        self._converge(decoder, decoder.checker(held_release, held_images))
        # A share of 0 is among the choices, so the blend is never worse than `linear` on these subjects.
        held_decoded = each(decoder, held_release, held_linear)
        errors = [_error(partial(torch.lerp, weight=share), held_images, held_linear, held_decoded) for share in SHARES]
        for error in errors:
            self.context.record("held-out mse by the decoder's share", error)
        share = SHARES[errors.index(min(errors))]
        return each(lambda batch, first: first.lerp(decoder(batch, first), share).clamp(0, 1), task.victims, linear)

    def _converge(self, decoder: NetworkInverse, held_out_error: Callable[[], float]) -> None:
        """Train, and leave the decoder as it was at its best check."""
        trainer = decoder.trainer(32, RATES[0], DECAY)
        epochs = math.ceil(STEPS_BETWEEN_CHECKS / trainer.steps_per_epoch)
        best, state = held_out_error(), copy.deepcopy(decoder.network.state_dict())
        for rate in self.context.track(RATES):
            trainer.optimiser.param_groups[0]["lr"] = rate
            stale = 0
            while stale < self.patience and best > NEGLIGIBLE:
                for _ in range(epochs):
                    trainer.epoch()
                self.context.record("held-out mse", error := held_out_error())
                stale = 0 if error < best * (1 - PROGRESS) else stale + 1
                if error < best:
                    best, state = error, copy.deepcopy(decoder.network.state_dict())
            decoder.network.load_state_dict(state)


def _error(guess: Callable[..., Tensor], truth: Data, *inputs: Data) -> float:
    return mean_of(lambda true, *given: (guess(*given).clamp(0, 1) - true).square(), truth, *inputs).mean().item()
