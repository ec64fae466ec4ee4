"""One class for each kind of target. It needs no torch, so that a store can be read and judged without it."""

from privplat.targets.base import Target, TargetKind
from privplat.targets.identity import Identity
from privplat.targets.label import Label
from privplat.targets.membership import Membership
from privplat.targets.pixels import Pixels
from privplat.targets.quantity import Quantity

KINDS: dict[str, TargetKind] = {kind.name: kind for kind in (Pixels(), Label(), Quantity(), Identity(), Membership())}


def kind_of(target: Target) -> TargetKind:
    return KINDS[target.kind]
