from torch import Tensor

from privplat import Attack, Task, hookimpl
from privplat.toolkit.batches import each


class AsIs(Attack):
    """Take the released image for the original. With `--keep pixels`, it measures how little a defense changed."""

    name = "as-is"
    targets = ("pixels",)
    releases = ("images",)
    knows = "naive"

    def guess(self, task: Task) -> Tensor:
        return each(Tensor.detach, task.victims)


@hookimpl
def privplat_attacks() -> list[type[Attack]]:
    return [AsIs]
