"""A chain: where the data starts, and the defenses that it then passes through."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from privplat.core.interface.classes import Defense, Stored
from privplat.core.interface.plugin import Plugin
from privplat.errors import InputError


@dataclass(frozen=True)
class Chain:
    defenses: tuple[Defense, ...]
    source: Stored | None = None
    """A release that was made elsewhere. With none, the chain starts from the dataset's images."""

    @classmethod
    def of(cls, links: Sequence[Plugin]) -> Self:
        source = links[0] if isinstance(links[0], Stored) else None
        defenses = []
        for link in links[bool(source) :]:
            if isinstance(link, Stored):
                raise InputError(f"{link.label} is a ready-made release, so it must come first in its chain")
            if not isinstance(link, Defense):
                raise InputError(f"{link!r} is not a Defense")
            defenses.append(link)
        return cls(tuple(defenses), source)

    @property
    def links(self) -> tuple[Plugin, ...]:
        return (self.source, *self.defenses) if self.source else self.defenses

    @property
    def label(self) -> str:
        return "+".join(link.label for link in self.links)

    @property
    def size(self) -> int | None:
        """The side at which it takes images, if an encoder in it has one of its own."""
        return next(filter(None, (defense.input_size() for defense in self.defenses)), None)

    @property
    def made_elsewhere(self) -> bool:
        """Whether a part of it was trained or run outside the study."""
        return self.source is not None or any(defense.trained_elsewhere for defense in self.defenses)
