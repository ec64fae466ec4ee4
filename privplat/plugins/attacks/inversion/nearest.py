import torch
from torch import Tensor

from privplat import Attack, Task
from privplat.toolkit.linear import Scaler


class Nearest(Attack):
    """Answer with the attacker's own image whose release is most like the victim's."""

    name = "inversion"
    variant = "nearest"
    targets = ("pixels",)
    specialist = True

    def guess(self, task: Task) -> Tensor:
        own = task.learn_release[:]
        scale = Scaler(own)
        own = scale(own)
        nearest = [torch.cdist(scale(batch), own).argmin(1) for batch in task.victims.batches()]
        return task.learn.images[torch.cat(nearest)]
