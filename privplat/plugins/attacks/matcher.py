"""Attacks that link a release to another image of the same person. Aimed at a kept identity, they measure utility."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from pydantic import PositiveInt
from torch import Tensor

from privplat import Attack, Model, Rows, Target, Task, hookimpl
from privplat.plugins.models.facenet import FaceNet, Weights
from privplat.plugins.models.finetuned import RESNET, Embedder
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.linear import Scaler
from privplat.toolkit.matching import Matcher


class FaceNetMatcher(Matcher):
    """FaceNet, with either of its published weight sets."""

    variant = "facenet"

    weights: Weights = "vggface2"
    folder: Path | None = None

    def suits(self, target: Target) -> bool:
        return target.faces

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"embedder": FaceNet(weights=self.weights, folder=self.folder)}

    def embed(self, rows: Rows) -> Tensor:
        return outputs_of(self.models["embedder"].apply, rows)


class Trained(Matcher):
    """A backbone fine-tuned with a margin loss on the attacker's undefended subjects, of faces or anything else."""

    variant = "trained"

    backbone: str = RESNET
    epochs: PositiveInt = Embedder.epochs

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"embedder": Embedder(backbone=self.backbone, epochs=self.epochs)}

    def embed(self, rows: Rows) -> Tensor:
        return outputs_of(self.models["embedder"].apply, rows)


class Cosine(Matcher):
    """The cosine of vectors, as they are or more or less whitened: whichever links the attacker's own subjects best."""

    variant = "cosine"
    releases = ("vectors",)
    knows = "informed"

    def embed(self, rows: Rows) -> Tensor:
        return rows[:].double() if self._axes is None else self._scale(rows[:]) @ self._axes

    def guess(self, task: Task) -> Tensor:
        assert task.gallery is not None
        self._scale = Scaler(own := task.learn_release[:])
        _, spread, axes = torch.linalg.svd(self._scale(own), full_matrices=False)
        spread = spread + 1e-3 * spread[0] + 1e-12

        def linkage(candidate: Tensor | None) -> float:
            self._axes = candidate
            return self.trial(task, task.learn_release)[0]

        self._axes = max([axes.T, axes.T / spread.sqrt(), axes.T / spread, None], key=linkage)
        gallery = task.gallery
        if not self.released_gallery():  # The attacker passes undefended images through the defense first.
            gallery = Rows(torch.cat([task.query(batch) for batch in gallery.batches()]).cpu().numpy(), gallery.device)
        return self.similarity(self.embed(task.victims), self.embed(gallery))


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [FaceNetMatcher, Trained, Cosine]
