"""Inversion by gradient descent through an encoder whose weights are public."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from privplat import Attack, NotApplicable, Task
from privplat.plugins.attacks.inversion.linear import LinearInverse
from privplat.toolkit.batches import batches, each, fitting, joined, on_host
from privplat.toolkit.encoders import clean_codes, gradient_fault
from privplat.toolkit.linear import Ridge, Scaler, subject_folds
from privplat.toolkit.principal import principal_axes

BATCH = 16
COMPONENTS = 64
MOMENTUM, STRIDE, LONGEST_STEP = 0.5, 0.5, 0.2
PATIENCE = 8
WORTHWHILE = 0.01  # The share of the held-out error that descent must remove.

Function = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Descent:
    """Moves images until their codes match the releases."""

    mismatch: Callable[[Tensor, Tensor], Tensor]
    shape: Function
    """Turns a gradient into a direction: the prior on what the starting images lack."""
    reach: float
    """How far the starting images typically are from the truth."""

    def __call__(self, images: Tensor, releases: Tensor) -> Iterator[Tensor]:
        velocity = torch.zeros_like(images)
        while True:
            with torch.enable_grad():
                loss = self.mismatch(images := images.detach().requires_grad_(), releases)
                (gradient,) = torch.autograd.grad(loss.sum(), images)
            direction = self.shape(gradient)
            # Polyak's step, which would bring a linear loss to zero, needs no learning rate for each encoder.
            step = STRIDE * loss.detach() / (gradient * direction).flatten(1).sum(1).clamp(min=1e-30)
            step = step.minimum(LONGEST_STEP * self.reach / direction.flatten(1).norm(dim=1).clamp(min=1e-30))
            velocity = MOMENTUM * velocity - step.view(-1, 1, 1, 1) * direction
            yield (images := (images.detach() + velocity).clamp(0, 1))


class Optimise(Attack):
    """Gradient descent through a public encoder, from `linear`'s answer, while it helps on held-out subjects."""

    name = "inversion"
    variant = "optimise"
    targets = ("pixels",)
    releases = ("vectors",)

    steps: PositiveInt = 100

    def builds_on(self) -> Mapping[str, str]:
        return {"linear": "inversion:linear"}

    def guess(self, task: Task) -> Tensor:
        encode = _differentiable(task)
        release, images, subjects = task.learn_release, task.learn.images, task.learn.subjects
        masks = subject_folds(subjects, 5, self.context.seed)
        starts = each(Tensor.detach, task.earlier["linear"])
        if not masks:
            return starts

        rest, held = (release.take(~masks[0]), images.take(~masks[0])), np.random.permutation(masks[0].nonzero()[0])
        trial = LinearInverse(*rest, subjects[~masks[0]], self.context.seed)
        held_release, held_images = (rows[held[: fitting(BATCH)]] for rows in (release, images))
        held_starts = trial.guess(held_release)
        mismatch = _mismatch(encode, clean_codes(task, encode), release[:], masks)
        reach = (held_starts - held_images).flatten(1).norm(dim=1).mean().item()
        axes, spread = principal_axes(each(lambda given, true: (true - trial(given)).flatten(1), *rest), COMPONENTS)

        def like_the_errors(gradient: Tensor) -> Tensor:
            return ((gradient.flatten(1) @ axes * spread**2) @ axes.T).view_as(gradient)

        best, plan = (1 - WORTHWHILE) * (held_starts - held_images).square().mean().item(), None
        for shape in (like_the_errors, torch.clone):
            descent, errors = Descent(mismatch, shape, reach), []
            for guess in islice(descent(held_starts, held_release), self.steps):
                errors.append((guess - held_images).square().mean().item())
                self.context.record("held-out mse", errors[-1])
                if len(errors) > PATIENCE and min(errors) > (1 - WORTHWHILE) * min(errors[:-PATIENCE]):
                    break
            if min(errors) < best:
                best, plan = min(errors), (descent, int(np.argmin(errors)))
        if plan is None:
            return starts
        descent, last = plan
        size = BATCH if on_host(images.device) else 8 * BATCH
        parts = self.context.track(list(zip(batches(starts, size), batches(task.victims, size), strict=True)))
        return joined((next(islice(descent(*part), last, None)) for part in parts), len(starts))


def _differentiable(task: Task) -> Function:
    if (encode := task.public().get("encoder")) is None:
        raise NotApplicable
    if fault := gradient_fault(encode, task.learn.images[: fitting(4)]):
        raise NotApplicable(f"the encoder {fault}. A torch.export file with no such step would let it run")
    return lambda batch: encode(batch).flatten(1)


def _mismatch(
    encode: Function, codes: Tensor, release: Tensor, masks: list[np.ndarray]
) -> Callable[[Tensor, Tensor], Tensor]:
    """The squared distance from an image's release to a wanted one. What follows the encoder is learned, as linear."""
    scale, scale_codes = Scaler(release), Scaler(codes)
    same = codes.shape == release.shape and torch.allclose(scale(codes), scale(release), atol=1e-2)
    onward = None if same else Ridge(scale_codes(codes), scale(release), masks)

    def mismatch(images: Tensor, wanted: Tensor) -> Tensor:
        reached = scale(encode(images)) if onward is None else onward(scale_codes(encode(images)))
        return (reached - scale(wanted)).square().sum(1).float()

    return mismatch
