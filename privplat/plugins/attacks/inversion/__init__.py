"""Attacks that rebuild a victim's image from its release, whether that is a vector or an image."""

from privplat import Attack, hookimpl
from privplat.plugins.attacks.inversion.decoded import Decoded
from privplat.plugins.attacks.inversion.decoders import PaperDecoder, Strong
from privplat.plugins.attacks.inversion.linear import Linear
from privplat.plugins.attacks.inversion.nearest import Nearest
from privplat.plugins.attacks.inversion.optimise import Optimise
from privplat.plugins.attacks.inversion.queried import Queried


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [PaperDecoder, Linear, Nearest, Strong, Optimise, Decoded, Queried]
