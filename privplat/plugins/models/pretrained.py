import functools
from typing import Any

import numpy as np
from pydantic import PositiveInt
from torch import Tensor

from privplat import Examples, Model, hookimpl
from privplat.toolkit.backbones import Backbone, outputs_of, pretrained_config
from privplat.toolkit.heads import head_logits, logistic_head, standardised

UNSEEN_LOGIT = -100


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


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Pretrained, Probe]
