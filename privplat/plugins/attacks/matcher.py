"""Attacks that link a release to another image of the same person. Aimed at a kept identity, they measure utility."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import PositiveInt
from torch import Tensor

from privplat import Attack, Model, Rows, Target, Task, hookimpl
from privplat.plugins.models.finetuned import RESNET, RESNET_SIDE, Embedder
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.draws import DRAWS, on_releases
from privplat.toolkit.matching import Matcher


class Trained(Matcher):
    """A backbone fine-tuned with a margin loss on the attacker's undefended subjects, of faces or anything else."""

    variant = "trained"

    backbone: str = RESNET
    epochs: PositiveInt = Embedder.epochs
    size: PositiveInt = RESNET_SIDE

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"embedder": Embedder(backbone=self.backbone, epochs=self.epochs, size=self.size)}

    def embed(self, rows: Rows) -> Tensor:
        return outputs_of(self.models["embedder"].apply, rows)


class Informed(Matcher):
    """The same training on the attacker's released images, to link releases with each other."""

    variant = "informed"
    knows = "informed"
    fresh_draws = DRAWS

    gallery: Literal["released"] = "released"
    backbone: str = RESNET
    epochs: PositiveInt = Embedder.epochs
    size: PositiveInt = RESNET_SIDE

    def embed(self, rows: Rows) -> Tensor:
        return outputs_of(self._embedder.apply, rows)

    def prepare(self, task: Task) -> None:
        examples, epochs = on_releases(task, self.epochs)
        self._embedder = Embedder(backbone=self.backbone, epochs=epochs, size=self.size).fresh(self.context)
        self._embedder.fit(examples)
        super().prepare(task)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [Trained, Informed]
