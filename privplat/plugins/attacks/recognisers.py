"""Attacks that link faces with a pretrained recogniser."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from privplat import Attack, Model, NotApplicable, Rows, Target, Task, hookimpl
from privplat.plugins.models import facenet
from privplat.plugins.models.arcface import ArcFace, Feed
from privplat.plugins.models.facenet import FaceNet, Weights
from privplat.toolkit.alignment import Landmarks, aligned
from privplat.toolkit.batches import each
from privplat.toolkit.files import Unavailable
from privplat.toolkit.matching import Matcher
from privplat.toolkit.views import RESTORERS, variations

FRAMINGS = ("found", "usual", "whole")
"""Where the face is taken to be: where MTCNN finds it, where it lies in most originals, or all over the picture."""
SAMPLE, BATCH = 32, 16
PERFECT = 0.999


class Recogniser(Matcher):
    """Aligns each face first. A release can mislead the detector, so a trial on the attacker's subjects says how."""

    recognises_faces: ClassVar[bool] = True
    trial_images = 96

    @abstractmethod
    def open(self) -> int:
        """Load the weights, and return the side of the faces that they take."""

    def recognise(self, faces: Tensor) -> Tensor:
        return self.models["embedder"].apply(faces)

    def adapt(self, faces: Tensor, subjects: NDArray[Any]) -> None:
        """Learn from aligned, undefended faces how to feed the network."""

    def suits(self, target: Target) -> bool:
        return target.faces

    def expand(self) -> Sequence[Self]:
        galleries = super().expand()
        return [
            way for one in galleries for way in variations(one, [{}] if one.released_gallery() else [{}, *RESTORERS])
        ]

    def prepare(self, task: Task) -> None:
        try:
            self._side = self.open()
        except Unavailable as error:
            raise NotApplicable(str(error)) from None
        rows = _in_pairs(task.learn.subjects, self.context.seed)
        originals = task.learn.images[rows]
        self._landmarks, self._trials = Landmarks(originals), dict[Any, tuple[float, float]]()
        faces = aligned(originals, self._landmarks(originals), self._side)
        self.adapt(faces, task.learn.subjects[rows])
        gallery, gains = task.learn_release if self.released_gallery() else task.learn.images, {}
        for framing in FRAMINGS:
            self._framing = framing
            gains[framing] = abs(2 * self.trial(task, gallery)[0] - 1)
            if gains[framing] >= PERFECT:
                break
        self._framing = max(gains, key=gains.__getitem__)
        super().prepare(task)

    def trial(self, task: Task, gallery: Rows) -> tuple[float, float]:
        if (key := (self._framing, task.learn_release, gallery)) not in self._trials:
            self._trials[key] = super().trial(task, gallery)
        return self._trials[key]

    def embed(self, rows: Rows) -> Tensor:
        def embedded(images: Tensor) -> Tensor:
            if self._framing == "whole":
                return self.recognise(images)
            points = self._landmarks(images) if self._framing == "found" else self._landmarks.usual
            return self.recognise(aligned(images, points, self._side))

        return each(embedded, rows, size=BATCH)


class FaceNetMatcher(Recogniser):
    """FaceNet, with either of its published weight sets."""

    variant = "facenet"
    from_paper = True

    weights: Weights = "vggface2"
    folder: Path | None = None

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"embedder": FaceNet(weights=self.weights, folder=self.folder)}

    def open(self) -> int:
        model = self.models["embedder"]
        assert isinstance(model, FaceNet) and model.network is not None
        return facenet.SIDE


class ArcFaceMatcher(Recogniser):
    """Any ArcFace-style ONNX `file`. With none, AuraFace."""

    variant = "arcface"

    file: Path | None = None

    def check(self) -> None:
        ArcFace(file=self.file)

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {"embedder": ArcFace(file=self.file)}

    def open(self) -> int:
        model = self.models["embedder"]
        assert isinstance(model, ArcFace)
        self._model = model
        return model.side

    def adapt(self, faces: Tensor, subjects: NDArray[Any]) -> None:
        """A file does not say how it scales its pixels or orders its channels."""

        def merit(feed: Feed) -> float:
            return _separation(each(lambda part: self._model.apply(part, feed), faces, size=BATCH), subjects)

        self._feed = max(self._model.feeds, key=merit)

    def recognise(self, faces: Tensor) -> Tensor:
        return self._model.apply(faces, self._feed)


def _in_pairs(subjects: NDArray[Any], seed: int) -> NDArray[Any]:
    """Rows of some subjects at random, two of each. Those with a single image come last."""
    names, counts = np.unique(subjects, return_counts=True)
    chosen = names[np.lexsort([np.random.default_rng(seed).permutation(len(names)), counts == 1])[:SAMPLE]]
    return np.concatenate([np.flatnonzero(subjects == one)[:2] for one in chosen])[:SAMPLE]


def _separation(embeddings: Tensor, subjects: NDArray[Any]) -> float:
    """How far one person's similarities lie above strangers', in their spread. Unlike the AUC, it has no ceiling."""
    unit = F.normalize(embeddings).cpu().numpy().astype(float)
    first, second = np.triu_indices(len(subjects), 1)
    similar, same = (unit @ unit.T)[first, second], subjects[first] == subjects[second]
    if same.all() or not same.any():
        return 0
    return float((similar[same].mean() - similar[~same].mean()) / (similar[~same].std() + 1e-6))


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [FaceNetMatcher, ArcFaceMatcher]
