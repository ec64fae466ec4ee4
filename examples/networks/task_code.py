import torch
import torch.nn.functional as F
from torch import nn

from privplat import Defense, hookimpl


class TaskCode(Defense):
    """Release a short code that is trained to tell the first kept label."""

    name = "task-code"
    code: int = 8
    epochs: int = 20

    def fit(self, data):
        target, width = data.keep[0], data.images[0].numel()
        self.net = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(width), nn.Linear(width, self.code), nn.Tanh())
        model = nn.Sequential(self.net, nn.Linear(self.code, len(target.classes))).to(self.context.device)
        optimiser = torch.optim.AdamW(model.parameters(), 3e-3)
        for _ in self.context.track(range(self.epochs)):
            for images, labels in data.batches(target):
                optimiser.zero_grad()
                F.cross_entropy(model(images), labels).backward()
                optimiser.step()

    def release(self, images):
        return self.net(images)

    def public(self):
        return {"encoder": self.net}


@hookimpl
def privplat_defenses():
    return [TaskCode]
