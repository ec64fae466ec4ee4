"""Pretrained timm networks with a new last layer, and the loop that fine-tunes them."""

import copy
import difflib
import math
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from privplat.core.interface.context import Context
from privplat.core.interface.data import Rows
from privplat.errors import InputError, describe
from privplat.toolkit.batches import Data, each, fitting, on_host
from privplat.toolkit.training import finite, one_cycle
from privplat.toolkit.weights import tracked

M = TypeVar("M", bound=nn.Module)

BATCH = 32
FEWEST_STEPS = 40  # Small data gets more epochs.
SETTLING_BATCHES = 32
SMALLEST_SIDE = 32
CLIP = "vit_base_patch32_clip_quickgelu_224.openai"
DINOV2 = "vit_small_patch14_dinov2.lvd142m"
_FILES = {CLIP: "open_clip_model.safetensors"}  # The file that timm asks for by default is a pickle.


def pretrained_config(name: str) -> Any:
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None or not config.has_weights:
        (nearest,) = difflib.get_close_matches(name, timm.list_pretrained(), n=1, cutoff=0)
        raise InputError(f"timm has no pretrained model called {name!r}. Did you mean {nearest!r}?")
    return config


class Backbone(nn.Module):
    """Images in 0..1 -> [N, outputs]. It owns its preprocessing."""

    mean: Tensor
    deviation: Tensor
    network: Any

    def __init__(self, name: str, outputs: int, size: int, pretrained: bool, whole_patches: bool = True) -> None:
        """With `whole_patches`, images are enlarged to a multiple of the patch, or their border would be cut off."""
        super().__init__()
        self.side = max(size, SMALLEST_SIDE)
        self.network = _created(name, outputs, self.side, pretrained)
        if whole_patches and (lacking := -self.side % _patch(self.network)):
            self.side += lacking
            self.network = _created(name, outputs, self.side, pretrained)
        self.arguments = {"name": name, "outputs": outputs, "size": self.side}
        config: Any = self.network.pretrained_cfg
        if outputs not in (0, config.get("num_classes")):
            # timm starts a narrow last layer of some families so large that the first epochs go on undoing it.
            for weight in (one.data for one in self.network.get_classifier().parameters() if one.ndim > 1):
                weight /= max(1, weight.abs().max().item() * weight.shape[1] ** 0.5)
        self.register_buffer("mean", torch.tensor(config["mean"]).view(3, 1, 1))
        self.register_buffer("deviation", torch.tensor(config["std"]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.prepared(images)).float()

    def prepared(self, images: Tensor) -> Tensor:
        if images.shape[-1] != self.side:
            images = F.interpolate(images, self.side, mode="bilinear", antialias=True)
        dtype = next(self.network.parameters()).dtype
        return ((images - self.mean) / self.deviation).to(dtype, memory_format=torch.channels_last)

    def quick(self, context: Context) -> "Backbone":
        """A frozen copy for steering a search, with batch norm folded and in bf16: too coarse to judge with."""
        import timm
        from torch.fx.experimental.optimization import fuse

        twin = copy.deepcopy(self)
        if isinstance(twin.network, timm.models.ResNet):  # Other families join batch norm to its activation.
            twin.network = fuse(twin.network, inplace=True)
        twin.network.to(torch.bfloat16 if pays_in_bf16(self, context) else torch.float32)
        return _placed(twin, context.device).requires_grad_(False)

    def halves(self) -> tuple[Callable[[Tensor], Tensor], nn.Module] | None:
        """Of a ResNet: from images to its second stage's maps, and from those to the outputs. They share its layers."""
        import timm

        if not isinstance(self.network, timm.models.ResNet):
            return None
        net: Any = self.network
        early = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool, net.layer1, net.layer2)
        late = nn.Sequential(net.layer3, net.layer4, net.global_pool, net.fc)
        return lambda images: early(self.prepared(images)), late

    def frozen(self, device: torch.device) -> "Backbone":
        return _placed(self, device).eval().requires_grad_(False)

    def saved(self) -> dict[str, Any]:
        return {"backbone": self.arguments, **self.state_dict()}

    @classmethod
    def restored(cls, state: dict[str, Any], device: torch.device) -> "Backbone":
        """Frozen, from what `saved` returned."""
        backbone = cls(**state["backbone"], pretrained=False, whole_patches=False)
        backbone.load_state_dict({name: state[name] for name in backbone.state_dict()})
        return backbone.frozen(device)


def _created(name: str, outputs: int, side: int, pretrained: bool) -> nn.Module:
    import timm

    sizing: dict[str, Any] = {"img_size": side} if pretrained_config(name).fixed_input_size else {}
    if file := _FILES.get(name):
        sizing["pretrained_cfg_overlay"] = {"hf_hub_filename": file}
    try:
        network = timm.create_model(name, pretrained=pretrained, num_classes=outputs, **sizing)
        return tracked(network) if pretrained else network
    except Exception as error:
        raise InputError(
            f"the weights of {name} cannot be loaded ({describe(error)}). They come from huggingface.co: run once "
            "with access to it, or copy timm's entry in the Hugging Face cache from a machine that has"
        ) from None


def _patch(network: nn.Module) -> int:
    """The side of the squares into which its first layer cuts an image, or 1 if it does no such thing."""
    first = next(
        (layer for layer in network.modules() if isinstance(layer, nn.Conv2d) and layer.in_channels == 3), None
    )
    return first.stride[0] if first is not None and first.stride == first.kernel_size else 1


def pays_in_bf16(network: nn.Module, context: Context) -> bool:
    """On a CPU, the gradient of a depthwise convolution is about three times slower in bf16 than in fp32."""
    depthwise = any(isinstance(layer, nn.Conv2d) and layer.groups > 1 for layer in network.modules())
    return context.precision == "bf16" and not (depthwise and context.device.type == "cpu")


def fine_tune(
    backbone: nn.Module,
    images: Data,
    loss: Callable[[Tensor, Tensor], Tensor],
    epochs: int,
    context: Context,
    extra: tuple[Tensor, ...] = (),
    augment: Callable[[Tensor], Tensor] = lambda batch: batch,
    rate: float | None = None,
) -> None:
    """Train all layers, and the `extra` parameters, on `loss(outputs, rows)`. The backbone is left frozen."""
    _placed(backbone, context.device).train()
    batches = math.ceil(len(images) / fitting(BATCH, least=4))
    epochs = max(epochs, math.ceil(FEWEST_STEPS / batches))
    # Transformers come apart at the rate that suits networks with batch norm.
    rate = rate or (3e-3 if any(isinstance(layer, nn.BatchNorm2d) for layer in backbone.modules()) else 5e-5)
    groups = [{"params": list(backbone.parameters()), "lr": rate}, {"params": list(extra), "lr": 1e-2}]
    optimiser = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)
    schedule, in_bf16 = one_cycle(optimiser, epochs * batches), pays_in_bf16(backbone, context)
    orders = torch.stack([torch.randperm(len(images)) for _ in range(epochs)]).to(context.device)
    losses = []
    for rows in context.track([rows for order in orders for rows in order.tensor_split(batches)]):
        batch = augment(images[rows])
        with torch.autocast(context.device.type, torch.bfloat16, in_bf16):
            outputs = backbone(batch)
        value = loss(outputs.float(), rows)
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        schedule.step()
        losses.append(value.detach())
    for epoch in finite(torch.stack(losses).view(epochs, batches).mean(1)):
        context.record("loss", epoch)
    optimiser.zero_grad()
    # Batch norm's running statistics lag so far behind a short training that a network can answer at chance.
    last_epoch = orders[-1].tensor_split(batches)[:SETTLING_BATCHES]
    torch.optim.swa_utils.update_bn((augment(images[rows]) for rows in last_epoch), backbone)
    backbone.eval().requires_grad_(False)


@torch.no_grad()
def outputs_of(function: Callable[[Tensor], Tensor], rows: Rows) -> Tensor:
    return each(function, rows, size=BATCH if on_host(rows.device) else 8 * BATCH)


def _placed(backbone: M, device: torch.device) -> M:
    return backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
