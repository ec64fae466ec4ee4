"""The members of the attribute family that read labels from released images with a network."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, Literal, Self

from pydantic import PositiveInt
from torch import Tensor

from privplat import Attack, Model, NotApplicable, Target, Task, hookimpl
from privplat.plugins.models.finetuned import MOBILENET, RESNET, RESNET_SIDE, Classifier
from privplat.plugins.models.pretrained import Probe
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.classifiers import GaussianSvm, Grid
from privplat.toolkit.draws import DRAWS, on_releases
from privplat.toolkit.linear import COARSE_SIDE, Scaler
from privplat.toolkit.principal import Span

COMPONENTS = 256


def own_model(task: Task) -> Callable[[Tensor], Tensor]:
    """The logits of the classifier that the defense publishes for this target."""
    classifiers = task.public().get("classifiers", {})
    if task.target.name not in classifiers:
        raise NotApplicable
    return classifiers[task.target.name]


class OnImages(Attack):
    name = "attribute"
    targets = ("label",)
    releases: ClassVar[tuple[str, ...]] = ("images",)


class OwnModel(OnImages):
    """The classifier that the defense was tuned against: a check that it works, and no test of privacy."""

    variant = "own-model"
    from_paper = True
    knows = "own-model"

    def guess(self, task: Task) -> Tensor:
        return outputs_of(own_model(task), task.victims).softmax(1)


class Naive(OnImages):
    """A classifier of another architecture, trained on the attacker's undefended images."""

    variant = "naive"
    knows = "naive"

    backbone: str = MOBILENET
    epochs: PositiveInt = 4
    probe: PositiveInt | None = None
    """Keep the backbone frozen, show it the images at this size, and train a linear head alone."""

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        if self.probe:
            return {"classifier": Probe(backbone=self.backbone, size=self.probe)}
        return {"classifier": Classifier(backbone=self.backbone, epochs=self.epochs)}

    def guess(self, task: Task) -> Tensor:
        return outputs_of(self.models["classifier"].apply, task.victims).softmax(1)


class Recalibrated(GaussianSvm):
    """Another classifier's answers, re-read on the attacker's releases: a label that is always flipped still leaks."""

    variant = "recalibrated"
    releases = ("images",)
    grid: ClassVar[Grid] = {"C": [1, 30], "reach": [0.1, 1, 10]}

    of: Literal["both", "naive", "own-model"] = "both"
    backbone: str = Naive.backbone
    epochs: PositiveInt = Naive.epochs

    def expand(self) -> Sequence[Self]:
        sources = ("naive", "own-model") if self.of == "both" else (self.of,)
        return [type(self)(**self.parameters | {"of": source}) for source in sources]

    def uses(self, hide: Sequence[Target], keep: Sequence[Target]) -> Mapping[str, Model]:
        return {} if self.of == "own-model" else {"classifier": Classifier(backbone=self.backbone, epochs=self.epochs)}

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        classify = own_model(task) if self.of == "own-model" else self.models["classifier"].apply
        own, victims = (outputs_of(classify, rows) for rows in (task.learn_release, task.victims))
        own, victims = (logits - logits.mean(1, keepdim=True) for logits in (own, victims))
        scale = Scaler(own)
        return scale(own), scale(victims)


class Informed(OnImages):
    """A classifier trained on the attacker's released images."""

    variant = "informed"
    fresh_draws = DRAWS

    backbone: str = RESNET
    epochs: PositiveInt = Classifier.epochs
    size: PositiveInt | None = RESNET_SIDE

    def guess(self, task: Task) -> Tensor:
        examples, epochs = on_releases(task, self.epochs)
        classifier = Classifier(backbone=self.backbone, epochs=epochs, size=self.size).fresh(self.context)
        classifier.fit(examples)
        return outputs_of(classifier.apply, task.victims).softmax(1)


class FullSize(Informed):
    """A lighter network on images that `informed` shrinks, for what lies in their finest detail."""

    variant = "full-size"

    backbone: str = MOBILENET
    size: PositiveInt | None = None

    def guess(self, task: Task) -> Tensor:
        if task.victims.shape[-1] <= RESNET_SIDE:
            raise NotApplicable
        return super().guess(task)


class Components(GaussianSvm):
    """An SVM on the releases' first principal components: it finds what a generator of pictures was given."""

    variant = "components"
    fresh_draws = DRAWS
    releases = ("images",)
    grid: ClassVar[Grid] = {"count": [16, 64, COMPONENTS], "C": [0.3, 3]}

    def features(self, task: Task) -> tuple[Tensor, Tensor]:
        span = Span(task.learn_release, Scaler(task.learn_release, COARSE_SIDE), COMPONENTS)
        spread = span.spread.clamp(min=1e-30)
        return span(task.learn_release) / spread, span(task.victims) / spread


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [OwnModel, Naive, Recalibrated, Informed, FullSize, Components]
