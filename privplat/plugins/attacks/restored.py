"""Recognisers that never saw a release, shown what `inversion:strong` restored from one."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from torch import Tensor

from privplat import Attack, Task, hookimpl
from privplat.plugins.attacks.attribute_images import Naive
from privplat.plugins.attacks.matcher import Trained
from privplat.toolkit.backbones import outputs_of


class Restoring(Attack):
    releases: ClassVar[tuple[str, ...]] = ("images", "vectors")
    utility = False

    def builds_on(self) -> Mapping[str, str]:
        return {"restored": "inversion:strong"}


class RestoredLabel(Restoring, Naive):
    """The naive classifier, on the images that inversion restored."""

    variant = "restored"

    def guess(self, task: Task) -> Tensor:
        return outputs_of(self.models["classifier"].apply, task.earlier["restored"]).softmax(1)


class RestoredIdentity(Restoring, Trained):
    """The trained matcher, on the images that inversion restored, against an undefended gallery."""

    variant = "restored"

    gallery: Literal["original"] = "original"

    def guess(self, task: Task) -> Tensor:
        assert task.gallery is not None
        return self.similarity(self.embed(task.earlier["restored"]), self.embed(task.gallery))


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [RestoredLabel, RestoredIdentity]
