"""Pretrained backbones, fine-tuned on one role's images."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from privplat import Examples, InputError, Model, Rows, hookimpl
from privplat.toolkit.backbones import Backbone, fine_tune, outputs_of
from privplat.toolkit.batches import fitting
from privplat.toolkit.filters import another_photo

RESNET = "resnet18.a1_in1k"
MOBILENET = "mobilenetv3_small_100.lamb_in1k"
RESNET_SIDE = 96
"""Training a ResNet at 224 px takes five times as long, and frozen features see that size anyway."""
EMBEDDING = 128
MARGIN, SCALE = 0.2, 16
QUICK_ROWS, QUICK_RATE = 4000, 1.5e-2
"""The quick classifier trains for two epochs, or for as many more as it takes to meet so many rows."""


class FineTuned(Model):
    pretrained: ClassVar[bool] = True

    backbone: str = RESNET
    size: PositiveInt | None = None
    """Larger images are shrunk to it."""

    _network: Backbone

    @property
    def network(self) -> Backbone:
        return self._network

    def apply(self, images: Tensor) -> Tensor:
        return self._network(images)

    def _start(self, outputs: int, data: Examples) -> Backbone:
        side = data.images.shape[-1]
        return Backbone(self.backbone, outputs, min(side, self.size or side), self.pretrained)

    def state(self) -> dict[str, Any]:
        return self._network.saved()

    def load(self, state: dict[str, Any]) -> None:
        self._network = Backbone.restored(state, self.context.device)


class Classifier(FineTuned):
    """Logits for each label target side by side, the hidden ones first. Classes weigh the same in training."""

    name = "classifier"

    epochs: PositiveInt = 5

    def fit(self, data: Examples) -> None:
        targets = [target for target in data.hide + data.keep if target.kind == "label"]
        sizes = [len(target.classes) for target in targets]
        labels = [torch.as_tensor(data.labels[target.name], device=self.context.device) for target in targets]
        counts = [column[column >= 0].bincount(minlength=size) for column, size in zip(labels, sizes, strict=True)]
        weights = [count.sum() / (count.count_nonzero() * count).clamp(min=1) for count in counts]

        def loss(logits: Tensor, rows: Tensor) -> Tensor:
            heads = zip(logits.split(sizes, 1), labels, weights, strict=True)
            losses = [F.cross_entropy(z, y[rows], w, ignore_index=-1, reduction="sum") for z, y, w in heads]
            return torch.stack(losses).sum() / len(rows)

        self._network = self._start(sum(sizes), data)
        self.train(data.images, loss)

    def train(self, images: Rows, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        fine_tune(self._network, images, loss, self.epochs, self.context, augment=self.augment)

    def augment(self, images: Tensor) -> Tensor:
        return images


class Quick(Classifier):
    """A classifier whose early layers stay as published, if it is a ResNet. As accurate on photos, in less time."""

    name = "quick-classifier"

    def train(self, images: Rows, loss: Callable[[Tensor, Tensor], Tensor]) -> None:
        halves = self._network.frozen(self.context.device).halves()
        if halves is None or fitting(2) < 2:  # All images' maps did not fit the GPU.
            self._network.requires_grad_()
            return super().train(images, loss)
        early, late = halves
        with self.context.autocast():
            maps = outputs_of(early, images)
        epochs = min(self.epochs, max(2, math.ceil(QUICK_ROWS / len(images))))
        fine_tune(late.requires_grad_(), maps, loss, epochs, self.context, (), Tensor.float, QUICK_RATE)


class Hardened(Classifier):
    """A classifier trained on moved and noisy images, whose gradients point at what other models see too."""

    name = "hardened"

    noise: NonNegativeFloat = 0.05

    def augment(self, images: Tensor) -> Tensor:
        levels = 2 * self.noise * torch.rand_like(images[:, :1, :1, :1])
        return (another_photo(images) + levels * torch.randn_like(images)).clamp(0, 1)


class Embedder(FineTuned):
    """Embeddings that tell subjects apart, trained with a cosine margin loss (CosFace, Wang et al. 2018)."""

    name = "embedder"
    reads_labels = False

    epochs: PositiveInt = 6

    def fit(self, data: Examples) -> None:
        _, subjects = np.unique(data.subjects, return_inverse=True)
        if np.bincount(subjects).max() < 2:
            raise InputError("a matcher cannot be trained: no subject of this role has two images")
        labels = torch.as_tensor(subjects, device=self.context.device)
        centres = (0.01 * torch.randn(subjects.max() + 1, EMBEDDING)).to(self.context.device).requires_grad_()

        def loss(embeddings: Tensor, rows: Tensor) -> Tensor:
            cosines = F.normalize(embeddings) @ F.normalize(centres).T
            return F.cross_entropy(SCALE * (cosines - MARGIN * F.one_hot(labels[rows], len(centres))), labels[rows])

        self._network = self._start(EMBEDDING, data)
        fine_tune(self._network, data.images, loss, self.epochs, self.context, (centres,), another_photo)


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Classifier, Quick, Hardened, Embedder]
