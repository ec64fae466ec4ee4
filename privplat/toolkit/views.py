"""Attacks that stand for one member on each foundation model's features."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from privplat.core.interface.classes import Attack
from privplat.core.interface.plugin import spec_of

A = TypeVar("A", bound=Attack)

VIEWS = [{"view": "pretrained:clip"}, {"view": "pretrained:dinov2"}]
DECODED = {"restored_by": "inversion:decoded"}
"""It applies only where it finds a code to undo, so what builds on it costs nothing elsewhere."""
RESTORERS = [{"restored_by": "inversion:strong"}, {"restored_by": "inversion:queried"}, DECODED]
RESTORED_VIEWS = [restorer | view for restorer in RESTORERS for view in VIEWS]
LINKING_VIEWS = [one for one in RESTORED_VIEWS if one != RESTORERS[0] | VIEWS[1]]
"""DINOv2 links blurred reconstructions far worse than CLIP does."""


def variations(attack: A, settings: Iterable[Mapping[str, Any]]) -> list[A]:
    """For `Attack.expand`: the attack with each of these settings, as far as the user has not chosen others."""
    made = (type(attack)(**{**one, **spec_of(attack)["settings"]}) for one in settings)
    return list({one.label: one for one in made}.values())
