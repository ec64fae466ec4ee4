import functools
import math
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor

from privplat import Examples, Model, hookimpl
from privplat.toolkit.backbones import CLIP, DINOV2, Backbone, outputs_of, pretrained_config
from privplat.toolkit.heads import head_logits, logistic_head, standardised

UNSEEN_LOGIT = -100
LAYERS = [8, 11]
SMALLEST_VIEW, LARGEST_VIEW, ENLARGEMENT = 112, 224, 1.75


class Pretrained(Model):
    """The pooled features of a timm model, with its published weights."""

    name = "pretrained"
    positional = "backbone"

    backbone: str
    size: PositiveInt | None = None
    """Images are resized to it. By default, the size that it was trained at."""
    whole_patches: bool = True
    """Whether a transformer's size is raised to a multiple of its patch. Without that it misses the border."""

    def check(self) -> None:
        pretrained_config(self.backbone)

    @property
    def side(self) -> int:
        return self.size or pretrained_config(self.backbone).input_size[-1]

    def apply(self, images: Tensor) -> Tensor:
        return self._network(images)

    @functools.cached_property
    def _network(self) -> Backbone:
        return Backbone(self.backbone, 0, self.side, True, self.whole_patches).frozen(self.context.device)


class Probe(Pretrained):
    """Logits for the first label target, from a linear head on those features."""

    name = "probe"

    def fit(self, data: Examples) -> None:
        target = next(one for one in data.hide + data.keep if one.kind == "label")
        known = data.labels[target.name] >= 0
        labels = data.labels[target.name][known]
        self.centre, self.spread, features = standardised(outputs_of(super().apply, data.images.take(known)))
        head, present = np.zeros((1 + features.shape[1], len(target.classes))), np.unique(labels)
        head[0, np.setdiff1d(range(len(target.classes)), present)] = UNSEEN_LOGIT
        if len(present) > 1:
            head[:, present] = logistic_head(features, labels, data.subjects[known], self.context.seed)
        self.head = self.centre.new_tensor(head)

    def state(self) -> dict[str, Any]:
        return {"centre": self.centre, "spread": self.spread, "head": self.head}

    def apply(self, images: Tensor) -> Tensor:
        return head_logits(super().apply(images), self.centre, self.spread, self.head)


class Foundation(Model):
    """The class token and the mean patch of two layers. The last has dropped some of the texture that grades a scan."""

    name = "pretrained"
    backbone: ClassVar[str]
    patch: ClassVar[int]

    def apply(self, images: Tensor) -> Tensor:
        # Small images are enlarged, so that they still fill some patches.
        side = min(max(SMALLEST_VIEW, ENLARGEMENT * images.shape[-1]), LARGEST_VIEW)
        if (side := self.patch * math.ceil(side / self.patch)) not in self._networks:
            self._networks[side] = Backbone(self.backbone, 0, side, True).frozen(self.context.device)
        network = self._networks[side]
        with self.context.autocast():
            layers = network.network.forward_intermediates(
                network.prepared(images),
                LAYERS,
                return_prefix_tokens=True,
                norm=True,
                output_fmt="NLC",
                intermediates_only=True,
            )
        return torch.cat([part.float() for patches, tokens in layers for part in self.pooled(patches, tokens)], 1)

    def pooled(self, patches: Tensor, tokens: Tensor) -> list[Tensor]:
        return [tokens[:, 0], patches.mean(1)]

    @functools.cached_property
    def _networks(self) -> dict[int, Backbone]:
        return {}


class Clip(Foundation):
    """Features of CLIP ViT-B/32 (Radford et al. 2021), as a view for attackers."""

    variant = "clip"
    backbone, patch = CLIP, 32


class Dinov2(Foundation):
    """Features of DINOv2 ViT-S/14 (Oquab et al. 2023), as a view for attackers."""

    variant = "dinov2"
    backbone, patch = DINOV2, 14


class Spread(Dinov2):
    """DINOv2's features with the patches' maximum and deviation, in which a few small lesions show."""

    variant = "dinov2-spread"

    def pooled(self, patches: Tensor, tokens: Tensor) -> list[Tensor]:
        return [*super().pooled(patches, tokens), patches.amax(1), patches.float().std(1)]


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Pretrained, Probe, Clip, Dinov2, Spread]
