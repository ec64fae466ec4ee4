"""Washing a perturbation out of an image before a naive attacker looks at it."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Literal

from pydantic import PositiveFloat
from torch import Tensor

from privplat.core.interface.classes import Attack
from privplat.errors import InputError
from privplat.toolkit import filters

Purifier = Callable[[Tensor], Tensor]

STRENGTHS = {"jpeg": (75, 50, 25), "blur": (0.5, 1, 2), "resize": (0.75, 0.5, 0.25)}


def _purify(by: str, strength: float, images: Tensor) -> Tensor:
    if by == "jpeg":
        return filters.jpeg(images, min(100, round(strength)))
    if by == "blur":
        return filters.blur(images, strength)
    side = images.shape[-1]
    return filters.resized(filters.resized(images, max(1, round(side * min(1, strength)))), side)


class Purifying(Attack):
    releases: ClassVar[tuple[str, ...]] = ("images",)
    utility = False
    from_paper = False

    by: Literal["best", "jpeg", "blur", "resize"] = "best"
    strength: PositiveFloat | None = None
    """JPEG's quality, the blur's sigma in pixels, or the share of the side to shrink to."""

    def check(self) -> None:
        if self.strength is not None and self.by == "best":
            raise InputError(f"{self.full_name()}: a strength needs by=jpeg, blur or resize")

    def purifier(self, merit: Callable[[Purifier], float]) -> Purifier:
        """The best of those that the parameters allow. `merit` must look at the attacker's own data only."""
        if self.strength is not None:
            return partial(_purify, self.by, self.strength)
        methods = list(STRENGTHS) if self.by == "best" else [self.by]
        return max((partial(_purify, by, strength) for by in methods for strength in STRENGTHS[by]), key=merit)
