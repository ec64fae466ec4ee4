"""Ties cached results to the pretrained weights that they came from."""

from typing import Any

from torch import nn

from privplat.core.engine import weights


def tracked(network: nn.Module) -> nn.Module:
    """For a network from `timm.create_model(pretrained=True)`: steps that use it are repeated if its weights change."""
    config: Any = network.pretrained_cfg
    if repository := config.get("hf_hub_id"):  # The other weights have addresses that timm's version fixes.
        file = config.get("hf_hub_filename") or "pytorch_model.bin"
        safe = f"{repository}:{file.replace('pytorch_', '').replace('.bin', '.safetensors')}"  # timm prefers it.
        weights.loaded(network, safe if weights.checksum(safe) else f"{repository}:{file}")
    return network
