"""LEACE (Belrose et al. 2023). It stops linear attackers only: docs/defenses.md shows what the others still get."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, Target
from privplat.toolkit.linear import Scaler
from privplat.toolkit.principal import Span


class Erase(Defense):
    """Change vectors as little as gives every class of each hidden label the same mean."""

    name = "erase"
    accepts = remedies = ("vectors",)

    share: Annotated[float, Field(ge=0, le=1)] = 1.0
    """How much of that change to make."""

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if not any(target.kind == "label" for target in hide):
            raise InputError("it erases attributes, so the study must hide a label column")
        return {}

    def fit(self, data: Examples) -> None:
        # Scaling each coordinate first changes nothing in theory, and keeps a faint one from passing for rounding.
        scale = Scaler(data.images)
        span = Span(data.images, scale, exact=True)
        spread = span.spread.clamp(min=1e-30)
        whitened = span(data.images) / spread
        concept = torch.cat([_centred(data, target) for target in data.hide if target.kind == "label"], 1)
        left, singular, _ = torch.linalg.svd(whitened.T @ concept / len(concept), full_matrices=False)
        telling = left[:, singular > 1e-9]
        self.centre = scale.mean
        self.read = (span.axes / spread) @ telling / scale.scale[:, None]
        self.write = ((span.axes * spread) @ telling).T * scale.scale

    def release(self, vectors: Tensor) -> Tensor:
        return (vectors - self.share * ((vectors - self.centre) @ self.read) @ self.write).float()

    def public(self) -> Mapping[str, Any]:
        return {"encoder": self.release}


def _centred(data: Examples, target: Target) -> Tensor:
    """One-hot classes less their mean, and zeros where the label is missing."""
    labels = torch.as_tensor(data.labels[target.name], device=data.images.device)
    classes = F.one_hot(labels + 1, len(target.classes) + 1)[:, 1:].double()
    return classes - classes.sum(1, keepdim=True) * classes.sum(0) / classes.sum().clamp(min=1)
