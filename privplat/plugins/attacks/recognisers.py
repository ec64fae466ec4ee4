"""Attacks that link faces with a pretrained recogniser."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from privplat import Attack, Model, Rows, Target, hookimpl
from privplat.plugins.models.facenet import FaceNet, Weights
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.matching import Matcher


class FaceNetMatcher(Matcher):
    """FaceNet, with either of its published weight sets."""

    variant = "facenet"
    from_paper = True

    weights: Weights = "vggface2"
    folder: Path | None = None

    def suits(self, target: Target) -> bool:
        return target.faces

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"embedder": FaceNet(weights=self.weights, folder=self.folder)}

    def embed(self, rows: Rows) -> Tensor:
        return outputs_of(self.models["embedder"].apply, rows)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [FaceNetMatcher]
