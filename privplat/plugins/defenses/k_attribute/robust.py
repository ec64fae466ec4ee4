"""A perturbation that carries over to unseen classifiers and survives saving. A retrained one sees through it."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, Rows, Target
from privplat.plugins.models.finetuned import MOBILENET, RESNET, Classifier, FineTuned, Hardened
from privplat.toolkit.batches import each, on_host
from privplat.toolkit.filters import blur, jpeg
from privplat.toolkit.linear import Scaler, means_by_group
from privplat.toolkit.principal import Span
from privplat.toolkit.similarity import ssim

ENSEMBLE = ((RESNET, 0.05), (MOBILENET, 0.05))
"""Each member's backbone, and the noise that it is trained under."""
LINEAR_SPREAD, LINEAR_AXES = 4.0, 256
"""A linear member moves the coarse shading, which the networks leave alone. This is the deviation of its logits."""
QUALITIES, SCALES, SHIFTS = (75, 50, 90), (1, 0.75, 1, 0.5, 0.875), (0, 1, -1, 2, 0, -2, 1)
RATE, LARGEST_CHANGE = 6 / 255, 32 / 255
SMOOTHING = 0.5
"""The blur of the networks' gradients, in pixels. What is finer differs between networks, and JPEG drops it."""
FIRST_PRICE, PRICE_RATE = 3.0, 0.5
KEPT_MARGIN = 3.0
BISECTIONS = 8


class Robust(Defense):
    """Push each hidden label to a class drawn at random, for an ensemble and through JPEG and resizing."""

    name = "k-attribute"
    variant = "robust"
    slow = True

    ssim: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """Every released image keeps at least this SSIM with its original."""
    steps: PositiveInt = 14
    epochs: PositiveInt = Classifier.epochs

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if not any(target.kind == "label" for target in hide):
            raise InputError("it suppresses attributes, so the study must hide a label column")
        return {
            str(number): Hardened(backbone=backbone, noise=noise, epochs=self.epochs)
            for number, (backbone, noise) in enumerate(ENSEMBLE)
        }

    def fit(self, data: Examples) -> None:
        targets = [target for target in data.hide + data.keep if target.kind == "label"]
        self.classes = {target.name: len(target.classes) for target in targets}
        self.hidden = sum(target in data.hide for target in targets)
        span = Span(data.images, scale := Scaler(data.images), LINEAR_AXES)
        hidden, kept = targets[: self.hidden], targets[self.hidden :]
        heads = [_discriminants(span, data.images, data.labels[one.name], len(one.classes)) for one in hidden]
        heads += [span.spread.new_zeros(len(span.spread), len(one.classes)) for one in kept]
        weights = span.axes @ torch.cat(heads, 1) / scale.scale
        self.linear = torch.cat([-scale.mean[None] @ weights, weights]).float()

    def load(self, state: dict[str, Any]) -> None:
        super().load({"linear": None} | state)  # A defense that 0.2.0 saved has no linear member.

    def release(self, images: Tensor) -> Tensor:
        originals = (images * 255).round() / 255
        # The coin ignores the true class, and half of all images are pushed further the way that they already lean.
        coins = self.context.noise(images.new_zeros(len(images), sum(self.classes.values())))
        return each(self._perturbed, originals, coins, size=16 if on_host(images.device) else 256)

    def public(self) -> Mapping[str, Any]:
        def head(number: int, images: Tensor) -> Tensor:
            return self._heads(self._judge(images))[number]

        return {"classifiers": {name: partial(head, number) for number, name in enumerate(self.classes)}}

    def _judge(self, images: Tensor) -> Tensor:
        return torch.stack([model.apply(images) for model in self.models.values()]).mean(0)

    def _heads(self, logits: Tensor) -> tuple[Tensor, ...]:
        return logits.split(list(self.classes.values()), 1)

    @cached_property
    def _surrogates(self) -> list[Callable[[Tensor], Tensor]]:
        networks = [model.network.quick(self.context) for model in self.models.values() if isinstance(model, FineTuned)]
        return [*networks] if self.linear is None else [*networks, self._linear_logits]

    def _linear_logits(self, images: Tensor) -> Tensor:
        return images.flatten(1) @ self.linear[1:] + self.linear[0]

    @torch.enable_grad()
    def _perturbed(self, images: Tensor, coins: Tensor) -> Tensor:
        """Adam on the ensemble's lead, with a price on lost SSIM that moves until the budget is just spent."""
        answers = [*self._heads(coins)[: self.hidden], *self._heads(self._judge(images).detach())[self.hidden :]]
        wanted = [scores.argmax(1, keepdim=True) for scores in answers]
        change, price = torch.zeros_like(images, requires_grad=True), images.new_full([len(images)], FIRST_PRICE)
        adam = torch.optim.Adam([change], RATE, betas=(0.8, 0.99))
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(adam, self.steps, eta_min=RATE / 10)
        # The views go round in a fixed order, so that an image's release does not depend on its batch.
        views = zip(*map(itertools.cycle, (QUALITIES, SCALES, SHIFTS)), strict=False)
        for quality, scale, shift in itertools.islice(views, self.steps):
            # Gradients skip the real JPEG encoder. Through kornia's differentiable one, the lead ended 14% lower.
            smooth, saved = blur(change, SMOOTHING), jpeg((images + change.detach()).clamp(0, 1), quality)
            seen = _rescaled(saved + (smooth - smooth.detach()), scale).roll((shift, -shift), (2, 3))
            lead = torch.stack([self._lead(classify(seen), wanted) for classify in self._surrogates]).mean(0)
            spent = (1 - ssim(images + change, images)) / (1 - self.ssim)
            adam.zero_grad()
            (price * spent - lead).sum().backward()
            adam.step()
            schedule.step()
            with torch.no_grad():
                change.copy_((images + change.clamp(-LARGEST_CHANGE, LARGEST_CHANGE)).clamp(0, 1) - images)
                price = price * (PRICE_RATE * (spent - 1).clamp(-1, 1)).exp()
        return self._within_budget(images, change.detach())

    def _lead(self, logits: Tensor, wanted: Sequence[Tensor]) -> Tensor:
        """[N]. A hidden label's counts without bound, since only a wide lead carries over to other models."""
        leads = [
            head.gather(1, one)[:, 0] - head.scatter(1, one, -torch.inf).amax(1)
            for head, one in zip(self._heads(logits), wanted, strict=True)
        ]
        kept = [lead.clamp(max=KEPT_MARGIN) for lead in leads[self.hidden :]]
        return torch.stack([*leads[: self.hidden], *kept]).sum(0)

    def _within_budget(self, images: Tensor, change: Tensor) -> Tensor:
        """The largest multiple of the change, up to two, whose 8-bit image keeps the SSIM."""
        best, share = images, images.new_zeros(len(images), 1, 1, 1)
        for halving in range(BISECTIONS):
            trial = share + 0.5**halving
            rounded = (
                (images + (trial * change).clamp(-LARGEST_CHANGE, LARGEST_CHANGE)).clamp(0, 1) * 255
            ).round() / 255
            fits = (ssim(rounded, images) >= self.ssim).view_as(share)
            best, share = rounded.where(fits, best), trial.where(fits, share)
        return best


def _discriminants(span: Span, images: Rows, labels: np.ndarray, classes: int) -> Tensor:
    """[axes, classes]: ridge regression to each class, scaled so that leads spread by about `LINEAR_SPREAD`."""
    known, weights = labels >= 0, span.spread.new_zeros(len(span.spread), classes)
    if not known.any():
        return weights
    means = span(means_by_group(images.take(known), labels[known])[0])
    weights[:, np.unique(labels[known])] = ((means - means.mean(0)) / (span.spread**2 + span.spread[-1] ** 2 + 1e-12)).T
    spread = (weights * span.spread[:, None]).square().sum(0).mean().sqrt()
    return weights * LINEAR_SPREAD / (2 * spread.clamp(min=1e-12))


def _rescaled(images: Tensor, scale: float) -> Tensor:
    if scale == 1:
        return images
    side = images.shape[-1]
    return F.interpolate(F.interpolate(images, round(side * scale), mode="bilinear"), side, mode="bilinear")
