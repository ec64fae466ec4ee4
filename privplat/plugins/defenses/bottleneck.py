"""A narrow code for the kept labels, with local differential privacy. docs/defenses.md says what epsilon covers."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, Target, hookimpl
from privplat.plugins.models.pretrained import Pretrained
from privplat.toolkit.backbones import DINOV2
from privplat.toolkit.heads import head_logits, logistic_head, standardised


def one_hot_winner(scores: Tensor) -> Tensor:
    """The winning class's corner of the unit cube. A confidence would tell patients of one grade apart."""
    return F.one_hot(scores.argmax(1), scores.shape[1]).to(scores)


class Bottleneck(Defense):
    """A pretrained backbone's answer for each kept label, clipped to one class and randomised: epsilon-private."""

    name = "bottleneck"

    epsilon: PositiveFloat = 3.0
    backbone: str = DINOV2
    size: Annotated[int, Field(ge=16, le=1024)] = 252

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if not any(target.kind == "label" for target in keep):
            raise InputError("its code is made for the kept labels, so the study must keep a label column")
        return {"backbone": Pretrained(backbone=self.backbone, size=self.size)}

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
        """The largest coordinate after Gumbel noise of scale 1 / epsilon is the clean one e^epsilon times as often as
        each other. Clipping again keeps just that, with none of the low bits in which floats betray their noise."""
        logits = self._logits(pooled)
        noise = self.context.noise(logits, "gumbel") * len(self.widths) / self.epsilon
        parts = zip(logits.split(self.widths, 1), noise.split(self.widths, 1), strict=True)
        return torch.cat([one_hot_winner(one_hot_winner(scores) + draws) for scores, draws in parts], 1)

    def public(self) -> Mapping[str, Any]:
        """The guarantee needs no secret, so attackers get the head's scores, before clipping and noise."""
        return {"encoder": self._scores}

    def _scores(self, images: Tensor) -> Tensor:
        logits = self._logits(self.models["backbone"].apply(images))
        return torch.cat([part.softmax(1) for part in logits.split(self.widths, 1)], 1)

    def _logits(self, pooled: Tensor) -> Tensor:
        return head_logits(pooled, self.centre, self.spread, self.head)


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Bottleneck]
