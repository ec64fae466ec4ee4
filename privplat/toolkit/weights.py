"""Ties cached results to the pretrained weights that they came from."""

from typing import Any

from torch import nn

from privplat.core.engine import weights


def tracked(network: nn.Module) -> nn.Module:
    """For a network from `timm.create_model(pretrained=True)`: steps that use it are repeated if its weights change."""
    config: Any = network.pretrained_cfg
    if repository := config.get("hf_hub_id"):  # The other weights have addresses that timm's version fixes.
        file = config.get("hf_hub_filename") or "pytorch_model.bin"
        # timm takes the first of these that exists.
        files = [file.replace("pytorch_", "").replace(".bin", ".safetensors"), file]
        checksums = {name: weights.checksum(name) for name in (f"{repository}:{one}" for one in files)}
        name = max(checksums, key=lambda one: bool(checksums[one]))
        weights.record(name, checksums[name])
        # A plugin may keep the network from one step to the next.
        network.register_forward_pre_hook(lambda *_: weights.record(name, checksums[name]))
    return network
