"""A narrow code for the kept labels, with local differential privacy. docs/defenses.md says what epsilon covers."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, Target, hookimpl
from privplat.plugins.models.pretrained import Pretrained
from privplat.toolkit.linear import subject_folds

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
STRENGTHS = (0.003, 0.01, 0.03, 0.3)


def clipped(scores: Tensor) -> Tensor:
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
        pooled = data.features["pooled"][:].double()
        self.centre, self.spread = pooled.mean(0), pooled.std(0, correction=0).clamp(min=1e-6)
        features = ((pooled - self.centre) / self.spread).cpu().numpy()
        heads = []
        for target in (target for target in data.keep if target.kind == "label"):
            known = (labels := data.labels[target.name]) >= 0
            if len(np.unique(labels[known])) < 2:
                raise InputError(f"the defender's images have fewer than two classes of {target.name}")
            heads.append(self._head(features[known], labels[known], data.subjects[known]))
        self.widths, self.head = [head.shape[1] for head in heads], pooled.new_tensor(np.hstack(heads))

    def release(self, images: Tensor, pooled: Tensor) -> Tensor:
        """The largest coordinate after Gumbel noise of scale 1 / epsilon is the clean one e^epsilon times as often as
        each other. Clipping again keeps just that, with none of the low bits in which floats betray their noise."""
        logits = self._logits(pooled)
        noise = self.context.noise(logits, "gumbel") * len(self.widths) / self.epsilon
        parts = zip(logits.split(self.widths, 1), noise.split(self.widths, 1), strict=True)
        return torch.cat([clipped(clipped(scores) + draws) for scores, draws in parts], 1)

    def public(self) -> Mapping[str, Any]:
        """The guarantee needs no secret, so attackers get the head's scores, before clipping and noise."""
        return {"encoder": self._scores}

    def _scores(self, images: Tensor) -> Tensor:
        logits = self._logits(self.models["backbone"].apply(images))
        return torch.cat([part.softmax(1) for part in logits.split(self.widths, 1)], 1)

    def _logits(self, pooled: Tensor) -> Tensor:
        return ((pooled.double() - self.centre) / self.spread @ self.head[1:] + self.head[0]).float()

    def _head(self, features: NDArray[Any], labels: NDArray[Any], subjects: NDArray[Any]) -> NDArray[Any]:
        """[1 + D, classes that occur]: logistic regression, with its penalty chosen on held-out subjects."""

        def fitted(strength: float, rows: Any) -> Any:
            return LogisticRegression(C=strength, class_weight="balanced", max_iter=500).fit(
                features[rows], labels[rows]
            )

        def merit(strength: float) -> float:
            return sum(
                weights[held] @ (fitted(strength, ~held).predict(features[held]) == labels[held]) for held in masks
            )

        weights = compute_sample_weight("balanced", labels)
        masks = [held for held in subject_folds(subjects, 5, self.context.seed) if len(np.unique(labels[~held])) > 1]
        model = fitted(max(STRENGTHS, key=merit), slice(None))
        head = np.vstack([model.intercept_, model.coef_.T])
        return head if head.shape[1] > 1 else np.hstack([-head, head]) / 2


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Bottleneck]
