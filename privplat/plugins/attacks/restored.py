"""Recognisers that never saw a release, shown what `inversion:strong` restored from one."""

from typing import Literal

from privplat import Attack, hookimpl
from privplat.plugins.attacks.attribute_images import Naive
from privplat.plugins.attacks.matcher import Trained


class Restoring(Attack):
    utility = False

    restored_by: str | None = "inversion:strong"


class RestoredLabel(Restoring, Naive):
    """The naive classifier, on the images that inversion restored."""

    variant = "restored"


class RestoredIdentity(Restoring, Trained):
    """The trained matcher, on the images that inversion restored, against an undefended gallery."""

    variant = "restored"

    gallery: Literal["original"] = "original"


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [RestoredLabel, RestoredIdentity]
