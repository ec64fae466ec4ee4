"""What a plugin that learns keeps, and how that is given back to it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from privplat.core.interface.plugin import Plugin

if TYPE_CHECKING:
    from privplat.core.interface.data import Examples


class Fittable(Plugin):
    """A plugin that may learn from data. It is fitted once, saved, and loaded into a new instance for each use."""

    reads_labels: ClassVar[bool] = True
    """Set to False if `fit` needs neither labels nor targets: studies with other targets then share the fit."""

    def fit(self, data: Examples) -> None:
        """Learn from `data`, and keep what was learned in attributes."""

    def state(self) -> dict[str, Any]:
        """What `fit` learned, as networks, tensors, arrays and plain values. Override it and `load` for the rest."""
        given = {*self.parameters, "_parameters", "context", "models"}
        return {key: value for key, value in vars(self).items() if key not in given}

    def load(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    @classmethod
    def learns(cls) -> bool:
        return cls.fit is not Fittable.fit
