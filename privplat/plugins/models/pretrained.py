import functools

from pydantic import PositiveInt
from torch import Tensor

from privplat import Model, hookimpl
from privplat.toolkit.backbones import Backbone, pretrained_config


class Pretrained(Model):
    """The pooled features of a timm model, with its published weights."""

    name = "pretrained"
    positional = "backbone"

    backbone: str
    size: PositiveInt | None = None
    """Images are resized to it. By default, the size that it was trained at."""

    def check(self) -> None:
        pretrained_config(self.backbone)

    @property
    def side(self) -> int:
        return self.size or pretrained_config(self.backbone).input_size[-1]

    def apply(self, images: Tensor) -> Tensor:
        return self._network(images)

    @functools.cached_property
    def _network(self) -> Backbone:
        return Backbone(self.backbone, 0, self.side, pretrained=True).frozen(self.context.device)


@hookimpl
def privplat_models() -> list[type[Model]]:
    return [Pretrained]
