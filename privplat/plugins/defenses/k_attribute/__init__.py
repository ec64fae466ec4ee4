"""The defense of "Anonymizing k-Facial Attributes via Adversarial Perturbations" (Chhabra et al. 2018).

It fools one classifier. Others, and that one read backwards, see through it: see docs/k-attribute.md.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from privplat import (
    Adversarial,
    ContractError,
    Defense,
    Examples,
    InputError,
    Model,
    Release,
    Target,
    hookimpl,
    unknown,
)
from privplat.plugins.defenses.k_attribute import photos, published
from privplat.plugins.defenses.k_attribute.goal import Attribute, Goal, Network, identity_distance
from privplat.plugins.defenses.k_attribute.robust import Robust
from privplat.plugins.defenses.k_attribute.search import Models, Search
from privplat.plugins.models.exported import Exported
from privplat.plugins.models.facenet import FaceNet
from privplat.plugins.models.finetuned import RESNET, Classifier, Embedder, FineTuned, Quick
from privplat.toolkit.batches import fitting, on_host
from privplat.toolkit.encoders import gradient_fault, unsteadiness

BATCH = {"cpu": 16, "cuda": 1024}


class Off(Defense):
    """The same classifier, with images left unchanged: the "before" of the paper's tables."""

    name = "k-attribute"
    variant: ClassVar[str | None] = "off"

    backbone: str = RESNET
    epochs: PositiveInt | None = None
    """Train all layers for so many. By default only the later ones are trained, briefly."""
    classifier: str | None = None
    """Your own instead: a torch.export file, or a model plugin's name. See `Classifier` for its outputs."""

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, str | Model]:
        if not any(target.kind == "label" for target in hide):
            raise InputError("it suppresses attributes, so the study must hide a label column")
        if self.classifier is None and self.epochs is None:
            return {"classifier": Quick(backbone=self.backbone)}
        if self.classifier is None:
            return {"classifier": Classifier(backbone=self.backbone, epochs=self.epochs)}
        return {"classifier": Exported(file=self.classifier) if Path(self.classifier).suffix else self.classifier}

    def fit(self, data: Examples) -> None:
        targets = [target for target in data.hide + data.keep if target.kind == "label"]
        self.classes = {target.name: list(target.classes) for target in targets}
        self.hidden = [target.name for target in targets if target in data.hide]
        classify = self.models["classifier"].apply
        with torch.no_grad():
            shape = list(classify(data.images[:2]).shape)
        if shape != [2, sum(map(len, self.classes.values()))]:
            raise ContractError(
                f"the classifier gave {shape} for 2 images, but must give a logit for each of {self.classes}"
            )
        if fault := unsteadiness(classify, data.images[:4]):
            raise ContractError(f"the classifier {fault}: put it in eval mode")

    def release(self, images: Tensor) -> Tensor | Release:
        return images

    def public(self) -> Mapping[str, Any]:
        def head(start: int, end: int, images: Tensor) -> Tensor:
            return self.models["classifier"].apply(images)[:, start:end]

        edges = [0, *accumulate(map(len, self.classes.values()))]
        return {"classifiers": {name: partial(head, edges[n], edges[n + 1]) for n, name in enumerate(self.classes)}}


class Perturbing(Off, Adversarial):
    margin: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The c of Eq. 10: by how much the wanted class's softmax score should lead."""
    to: str | None = None
    """A class for the hidden attributes that have it to take, whatever they were."""
    matcher: Literal["trained", "vggface2", "casia-webface"] = "trained"
    """What measures a kept identity: a matcher trained on the defender's role, or FaceNet with these weights."""
    folder: Path | None = None
    """Where FaceNet's weights lie, if they are not to be downloaded."""
    drift: PositiveFloat = 0.15
    """How far a kept identity's embedding, of unit length, may move. The published optimiser has no such bound."""

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, str | Model]:
        models = dict(super().uses(hide, keep))
        classes = {name for target in hide for name in target.classes}
        if self.to is not None and self.to.casefold() not in classes:
            raise unknown("class of a hidden target", self.to, classes)
        if any(target.kind == "identity" for target in keep):
            trained = self.matcher == "trained"
            models["embedder"] = (
                Embedder(backbone=self.backbone) if trained else FaceNet(weights=self.matcher, folder=self.folder)
            )
        return models

    def fit(self, data: Examples) -> None:
        super().fit(data)
        heads, images = self.public()["classifiers"], data.images[: fitting(8)]
        for name in self.hidden:
            if fault := gradient_fault(heads[name], images):
                raise ContractError(
                    f"for {name} the classifier {fault}. The search follows its gradient: give one with no such step"
                )

    def goal(self) -> Goal:
        attributes = []
        for name, classes in self.classes.items():
            to = (self.to or "").casefold()
            hidden = name in self.hidden
            attributes.append(Attribute(len(classes), hidden, classes.index(to) if hidden and to in classes else None))
        return Goal(attributes, self.margin)

    @cached_property
    def _surrogates(self) -> Models:
        quick: dict[str, Network] = {
            name: model.network.quick(self.context) if isinstance(model, FineTuned) else model.apply
            for name, model in self.models.items()
        }
        return Models(self.models["classifier"].apply, quick["classifier"], quick.get("embedder"))

    @torch.enable_grad()
    def perturb(
        self, original: Tensor, views: Callable[[Tensor], tuple[Tensor, Tensor]], change: Tensor, attempt: int
    ) -> Tensor:
        return photos.perturb(self.goal(), self._surrogates, self.drift, original, views, change, attempt)

    @torch.no_grad()
    def verified(self, original: Tensor, seen: Tensor, unchanged: Tensor) -> bool:
        goal, classify, embedder = self.goal(), self.models["classifier"].apply, self.models.get("embedder")
        near = embedder is None or identity_distance(embedder.apply(seen), embedder.apply(unchanged)) <= self.drift
        return bool(near and goal.met(classify(seen), goal.answers(classify(original))))

    def claim(self) -> tuple[str, Sequence[str]]:
        parts = [
            f"for {name} "
            + ("is as it was" if not one.hidden else "has changed" if one.to is None else f"is {self.to}")
            for name, one in zip(self.classes, self.goal().attributes, strict=True)
        ]
        return f"one classifier's answer {', '.join(parts)}", self.hidden


class KAttribute(Perturbing):
    """Perturb each image until a classifier's answer changes for the hidden labels and holds for the kept ones."""

    variant = None

    steps: PositiveInt = 300

    def release(self, images: Tensor) -> Release:
        search = Search(self.goal(), self._surrogates, self.steps, self.drift, fitting(BATCH[self.context.device.type]))
        with torch.enable_grad():
            return Release(*search((images * 255).round() / 255, self.context.progress))


class Paper(Perturbing):
    """The same goal with the published optimiser: a tanh box, and Adam at 0.01 for up to 10,000 steps."""

    variant = "paper"

    steps: PositiveInt = 10_000

    def release(self, images: Tensor) -> Release:
        images, goal, classify = (images * 255).round() / 255, self.goal(), self.models["classifier"].apply
        embed = self.models["embedder"].apply if "embedder" in self.models else None
        perturbed, met = [], []
        for batch in images.split(fitting(32 if on_host(images.device) else 256)):
            with torch.enable_grad():
                perturbed.append(published.optimise(batch, goal, classify, embed, self.steps, self.context.progress))
            with torch.no_grad():
                met.append(goal.met(classify(perturbed[-1]), goal.answers(classify(batch))))
        return Release(torch.cat(perturbed), torch.cat(met))


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [KAttribute, Paper, Off, Robust]
