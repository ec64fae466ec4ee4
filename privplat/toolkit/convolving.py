"""On a CPU, training a convolution on a tiny map spends more time reordering its weights than multiplying by them."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

TINY = 2
"""The side of a ResNet's last maps at 64 px."""


@contextmanager
def tiny_maps_as_products(network: nn.Module) -> Iterator[None]:
    """Inside, the network's plain 3 x 3 convolutions of such maps are matrix products."""
    plain = (nn.Conv2d, (3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros")
    layers = [
        one
        for one in network.modules()
        if isinstance(one, nn.Conv2d)
        and (type(one), one.kernel_size, one.stride, one.padding, one.dilation, one.groups, one.padding_mode) == plain
    ]
    for layer in layers:
        vars(layer)["forward"] = partial(_convolved, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward"]


def _convolved(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    height, width = maps.shape[2:]
    if max(height, width) > TINY:
        return nn.Conv2d.forward(layer, maps)
    padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    windows = torch.cat([padded[:, i : i + height, j : j + width] for i in range(3) for j in range(3)], 3)
    return F.linear(windows, layer.weight.permute(0, 2, 3, 1).flatten(1), layer.bias).permute(0, 3, 1, 2)
