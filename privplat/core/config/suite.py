"""A suite: the named, versioned list of attacks that run when none is chosen."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from privplat.core.config.registry import Registry, of_type
from privplat.core.interface.classes import Attack, ThreatModel
from privplat.scoring.scores import counts
from privplat.scoring.suite import STANDARD
from privplat.targets.base import Target


@dataclass(frozen=True)
class Suite:
    name: str
    version: int
    attacks: Sequence[Attack]

    @classmethod
    def standard(cls, registry: Registry) -> Self:
        """Every installed attack joins it, unless it has a required parameter or is listed as adding nothing."""
        attacks = [one for one in registry.defaults("attack") if one.full_name() not in STANDARD["when_named"]]
        return cls(STANDARD["name"], STANDARD["version"], of_type(attacks, Attack))

    def aimed_at(self, target: Target, role: str) -> list[Attack]:
        return members([attack for attack in self.attacks if wanted(attack, target, role)], target)


def cost(attack: Attack) -> int:
    """Its place in the standard suite. An attack that is not listed there counts as the dearest."""
    names = [name for tier in STANDARD["tiers"] for name in tier]
    return names.index(attack.full_name()) if attack.full_name() in names else len(names)


def tier(attack: Attack) -> int:
    """0 for the quickest. An attack that is not listed is in the last."""
    tiers = STANDARD["tiers"]
    return next((number for number, names in enumerate(tiers) if attack.full_name() in names), len(tiers) - 1)


def screens(attack: Attack) -> bool:
    """Whether `tune` tries it on every candidate. One that pools another's guesses costs next to nothing more."""
    sources = attack.builds_on().values() if attack.relays else [attack.full_name()]
    return not attack.restored_by and all(name.partition(",")[0] in STANDARD["screening"] for name in sources)


def threaded(attack: Attack) -> bool:
    """Whether it is given all cores. The others run side by side."""
    *small, _ = STANDARD["tiers"]
    return not any(attack.full_name() in tier for tier in [*small, ["scan"]])


def wanted(attack: Attack, target: Target, role: str) -> bool:
    return attack.suits(target) and counts(ThreatModel.of(attack).knows, role) and (role == "hide" or attack.utility)


def members(attacks: Iterable[Attack], target: Target) -> list[Attack]:
    """What they stand for. One that does not suit the target was named, and so runs whole."""
    fitting = [attack for attack in attacks if target.kind in attack.targets]
    return [one for attack in fitting for one in attack.expand() if one.suits(target) or not attack.suits(target)]
