from collections.abc import Callable

from torch import Tensor

from privplat import Attack, Task
from privplat.toolkit.batches import each
from privplat.toolkit.linear import COARSE_SIDE, Scaler
from privplat.toolkit.principal import EXACT_ROWS, Span


class Nearest(Attack):
    """Answer with the attacker's own image whose release is most like the victim's."""

    name = "inversion"
    variant = "nearest"
    targets = ("pixels",)
    specialist = True

    def guess(self, task: Task) -> Tensor:
        reduce: Callable[[Tensor], Tensor] = Scaler(task.learn_release, COARSE_SIDE)
        if task.victims.kind == "images" and len(task.learn_release) > EXACT_ROWS:
            reduce = Span(task.learn_release, reduce)
        own = each(reduce, task.learn_release)
        lengths = each(lambda batch: batch.square().sum(1), own)
        return each(lambda batch: task.learn.images[(lengths - 2 * reduce(batch) @ own.T).argmin(1)], task.victims)
