"""An image-to-image network that redraws a picture from a narrow code. docs/defenses.md has what it costs."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from privplat import Defense, Examples, InputError, Model, Rows, Target, hookimpl
from privplat.plugins.defenses.obfuscator.network import Redrawer
from privplat.plugins.defenses.obfuscator.training import train
from privplat.plugins.models.finetuned import RESNET, Classifier
from privplat.toolkit.backbones import outputs_of


class Obfuscator(Defense):
    """Redraw each image from its kept labels and a noisy code, trained against attackers that keep retraining."""

    name = "obfuscator"

    strength: NonNegativeFloat = 3.0
    """The weight of the attackers' success, against that of the lost SSIM."""
    code: Annotated[int, Field(ge=1, le=1024)] = 32
    noise: NonNegativeFloat = 0.3
    """Added to each coordinate of the code, whose own deviation is 1."""
    epochs: PositiveInt = 60
    backbone: str = RESNET

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if not any(target.kind == "label" for target in hide):
            raise InputError("it hides attributes, so the study must hide a label column")
        return {"classifier": Classifier(backbone=self.backbone)}

    def strengths(self, given: Rows) -> Mapping[str, tuple[float, float]]:
        return {"strength": (0.3, 10)}

    def fit(self, data: Examples) -> None:
        hidden, kept = ([one for one in targets if one.kind == "label"] for targets in (data.hide, data.keep))
        shape = ([len(one.classes) for one in hidden], [len(one.classes) for one in kept])
        self.network = Redrawer(data.images.shape[-1], self.code, *shape)
        logits = outputs_of(self.models["classifier"].apply, data.images)
        answers = [head.argmax(1).cpu().numpy() for head in logits.split(shape[0] + shape[1], 1)]
        # The code must tell nothing of any combination: the picture shows the kept answers beside it.
        truth = [data.labels[one.name] for one in hidden]
        columns = [np.where(true >= 0, true, guessed) for true, guessed in zip(truth, answers, strict=False)]
        groups = np.unique(np.column_stack([*columns, *answers[len(hidden) :]]), axis=0, return_inverse=True)[1]
        train(self.network, data.images, logits, groups.ravel(), self.strength, self.noise, self.epochs, self.context)

    @torch.no_grad()
    def release(self, images: Tensor) -> Tensor:
        logits = self.models["classifier"].apply(images)
        code = self.network.encode(images, logits)
        return self.network.draw(code + self.noise * self.context.noise(code), logits).clamp(0, 1)

    def state(self) -> dict[str, Any]:
        return {"shape": self.network.shape, **self.network.state_dict()}

    def load(self, state: dict[str, Any]) -> None:
        self.network = Redrawer(**state.pop("shape")).to(self.context.device).eval()
        self.network.load_state_dict(state)


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Obfuscator]
