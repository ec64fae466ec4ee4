from functools import cached_property
from pathlib import Path

import torch
from torchvision.models import resnet18
from torchvision.transforms.functional import normalize

from privplat import Defense, hookimpl


class MyEncoder(Defense):
    name = "my-encoder"
    trained_elsewhere = True
    checkpoint: Path

    @cached_property
    def net(self):
        net = resnet18(num_classes=128)
        net.load_state_dict(torch.load(self.checkpoint, map_location="cpu", weights_only=True))
        return net.to(self.context.device).eval().requires_grad_(False)

    def release(self, images):
        return self.net(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))

    def public(self):
        return {"encoder": self.release}


@hookimpl
def privplat_defenses():
    return [MyEncoder]
