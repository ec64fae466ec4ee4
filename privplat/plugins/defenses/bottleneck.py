"""A narrow code for the kept labels, with local differential privacy. docs/defenses.md says what epsilon covers."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, Rows, Target, hookimpl
from privplat.plugins.models.pretrained import LARGEST_VIEW, Pretrained, Spread
from privplat.toolkit import readouts
from privplat.toolkit.backbones import DINOV2
from privplat.toolkit.batches import each
from privplat.toolkit.heads import head_logits, logistic_head, standardised
from privplat.toolkit.principal import principal_axes
from privplat.toolkit.readouts import winners

THUMBNAIL, LOOKS = 8, 4
"""An image's looks are the first principal components of its thumbnail."""
PRIOR = 0.5
"""Between accuracy, at 1, and balanced accuracy, at 0. That suits macro-F1."""


class Answers(Defense):
    name = "bottleneck"

    epsilon: PositiveFloat = 3.0

    if TYPE_CHECKING:  # It is fitted, and so no parameter.
        widths: list[int]

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if not any(target.kind == "label" for target in keep):
            raise InputError("its code is made for the kept labels, so the study must keep a label column")
        return {}

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"epsilon": (12, 0.3)}

    def randomised(self, logits: Tensor) -> Tensor:
        """The largest coordinate after Gumbel noise of scale 1 / epsilon is the clean one e^epsilon times as often as
        each other. Only the winner is kept: a confidence would tell patients of one grade apart."""
        noise = self.context.noise(logits, "gumbel") * len(self.widths) / self.epsilon
        return winners(winners(logits, self.widths) + noise, self.widths)

    def chances(self, logits: Tensor) -> Tensor:
        """The guarantee needs no secret, so attackers get these, from before the clipping and the noise."""
        return torch.cat([part.softmax(1) for part in logits.split(self.widths, 1)], 1)


class Bottleneck(Answers):
    """A pretrained backbone's answer for each kept label, clipped to one class and randomised: epsilon-private."""

    backbone: str = DINOV2
    size: Annotated[int, Field(ge=16, le=1024)] = 252

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {**super().uses(hide, keep), "backbone": Pretrained(backbone=self.backbone, size=self.size)}

    def features(self) -> Mapping[str, str]:
        return {"pooled": f"pretrained:{self.backbone},size={self.size}"}

    def input_size(self) -> int:
        return self.size

    def fit(self, data: Examples) -> None:
        self.centre, self.spread, features = standardised(data.features["pooled"][:])
        heads = []
        for target in (target for target in data.keep if target.kind == "label"):
            known = (labels := data.labels[target.name]) >= 0
            if len(np.unique(labels[known])) < 2:
                raise InputError(f"the defender's images have fewer than two classes of {target.name}")
            heads.append(logistic_head(features[known], labels[known], data.subjects[known], self.context.seed))
        self.widths, self.head = [head.shape[1] for head in heads], self.centre.new_tensor(np.hstack(heads))

    def release(self, images: Tensor, pooled: Tensor) -> Tensor:
        return self.randomised(self._logits(pooled))

    def public(self) -> Mapping[str, Any]:
        return {"encoder": lambda images: self.chances(self._logits(self.models["backbone"].apply(images)))}

    def _logits(self, pooled: Tensor) -> Tensor:
        return head_logits(pooled, self.centre, self.spread, self.head)


class OfVectors(Answers):
    """A linear head's answer for each kept label, from an encoder's vectors, clipped and randomised in the same way."""

    variant = "vectors"
    accepts = remedies = ("vectors",)

    def fit(self, data: Examples) -> None:
        kept, vectors = [target for target in data.keep if target.kind == "label"], data.images[:]
        self.widths = [len(target.classes) for target in kept]
        self.head = torch.cat([readouts.logits(vectors, data, target, self.context.seed)[0] for target in kept], 1)

    def release(self, vectors: Tensor) -> Tensor:
        return self.randomised(readouts.read(vectors, self.head))


class Decorrelated(Answers):
    """The same from DINOv2, with a head whose mistakes do not follow an image's colour and brightness."""

    variant = "decorrelated"

    epsilon: PositiveFloat = 8.0
    share: Annotated[float, Field(ge=0, le=1)] = 0.6
    """How much to take out of the part of its mistakes that those predict."""

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {**super().uses(hide, keep), "backbone": Spread()}

    def features(self) -> Mapping[str, str]:
        return {"pooled": Spread.full_name()}

    def input_size(self) -> int:
        return LARGEST_VIEW

    def fit(self, data: Examples) -> None:
        pooled, small = data.features["pooled"][:], each(_thumbnails, data.images).double()
        mean, heads = small.mean(0), []
        axes = principal_axes(small - mean, LOOKS)[0]
        for target in (target for target in data.keep if target.kind == "label"):
            labels = data.column(target)
            weights, unseen = readouts.ridge(
                pooled, readouts.class_outputs(data, target), data.subjects, self.context.seed
            )
            looks, outputs = (_within_classes(one, labels) for one in ((small - mean) @ axes, unseen.double()))
            slopes = -self.share * axes @ torch.linalg.pinv(looks) @ outputs
            weights = torch.cat([weights[:1] - mean @ slopes, weights[1:], slopes])
            head = readouts.discriminant(unseen + (small - mean) @ slopes, labels, len(target.classes), PRIOR)
            heads.append(readouts.chained(weights, head))
        self.widths, self.head = [head.shape[1] for head in heads], torch.cat(heads, 1)

    def release(self, images: Tensor, pooled: Tensor) -> Tensor:
        return self.randomised(self._logits(images, pooled))

    def public(self) -> Mapping[str, Any]:
        return {"encoder": lambda images: self.chances(self._logits(images, self.models["backbone"].apply(images)))}

    def _logits(self, images: Tensor, pooled: Tensor) -> Tensor:
        return readouts.read(torch.cat([pooled, _thumbnails(images)], 1), self.head)


def _thumbnails(images: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(images, THUMBNAIL).flatten(1)


def _within_classes(values: Tensor, labels: Tensor) -> Tensor:
    """The labelled rows, less their class's mean."""
    values, members = values[labels >= 0], F.one_hot(labels[labels >= 0]).double()
    return values - members @ (members.T @ values / members.sum(0).clamp(min=1)[:, None])


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Bottleneck, OfVectors, Decorrelated]
