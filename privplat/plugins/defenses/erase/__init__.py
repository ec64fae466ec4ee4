"""Defenses that take a hidden target out of an encoder's vectors."""

from privplat import Defense, hookimpl
from privplat.plugins.defenses.erase.linear import Erase
from privplat.plugins.defenses.erase.nonlinear import Nonlinear


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [Erase, Nonlinear]
