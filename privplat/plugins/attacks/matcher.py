"""Attacks that link a release to another image of the same person. Aimed at a kept identity, they measure utility."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from privplat import Attack, Model, Rows, Target, Task, hookimpl
from privplat.plugins.models.facenet import FaceNet, Weights
from privplat.plugins.models.finetuned import RESNET, Embedder
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.linear import Scaler, subject_folds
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


class Informed(Matcher):
    """The same training on the attacker's released images, to link releases with each other."""

    variant = "informed"
    knows = "informed"

    gallery: Literal["released"] = "released"
    backbone: str = RESNET
    epochs: PositiveInt = Embedder.epochs

    def embed(self, rows: Rows) -> Tensor:
        return outputs_of(self._embedder.apply, rows)

    def guess(self, task: Task) -> Tensor:
        self._embedder = Embedder(backbone=self.backbone, epochs=self.epochs).fresh(self.context)
        self._embedder.fit(replace(task.learn, images=task.learn_release))
        return super().guess(task)


class Cosine(Matcher):
    """The cosine of vectors, as they are or more or less whitened: whichever links the attacker's own subjects best."""

    variant = "cosine"
    releases = ("vectors",)
    knows = "informed"

    def embed(self, rows: Rows) -> Tensor:
        return rows[:].double() if self._axes is None else self._scale(rows[:]) @ self._axes

    def guess(self, task: Task) -> Tensor:
        assert task.gallery is not None
        held = subject_folds(task.learn.subjects, 2, self.context.seed)[0]
        release, rest = task.learn_release.take(held), task.learn_release[~held]
        trial = replace(task, learn=replace(task.learn, subjects=task.learn.subjects[held]), learn_release=release)

        def linkage(power: float | None) -> float:
            self._whiten(rest, power)
            return self.trial(trial, release)[0]

        self._whiten(task.learn_release[:], max([0, 0.5, 1, None], key=linkage))
        gallery = task.gallery
        if not self.released_gallery():  # The attacker passes undefended images through the defense first.
            gallery = Rows(torch.cat([task.query(batch) for batch in gallery.batches()]).cpu().numpy(), gallery.device)
        return self.similarity(self.embed(task.victims), self.embed(gallery))

    def _whiten(self, vectors: Tensor, power: float | None) -> None:
        """None leaves vectors as they are, 0 standardises them, and 1 whitens them fully."""
        self._scale = Scaler(vectors)
        _, spread, axes = torch.linalg.svd(self._scale(vectors), full_matrices=False)
        self._axes = None if power is None else axes.T / (spread + 1e-3 * spread[0] + 1e-12) ** power


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [FaceNetMatcher, Trained, Informed, Cosine]
