"""The training loop for squared error: data stays on the device, channels-last, in the context's precision."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, LRScheduler, SequentialLR

from privplat.core.interface.context import Context
from privplat.toolkit.batches import fitting, joined

WARM_UP = 0.15


def stack(batches: Iterable[Tensor], context: Context, count: int | None = None) -> Tensor:
    """Join batches into one tensor in the type that training uses. Told their `count` of rows, it holds none twice."""
    parts = (batch.to(context.dtype) for batch in batches)
    return torch.cat(list(parts)) if count is None else joined(parts, count)


def one_cycle(optimiser: torch.optim.Optimizer, steps: int) -> LRScheduler:
    """A linear warm-up to the optimiser's learning rates, then a cosine down to zero."""
    warm = max(1, round(WARM_UP * steps))
    phases = [LinearLR(optimiser, 1 / warm, total_iters=warm - 1), CosineAnnealingLR(optimiser, steps + 1 - warm)]
    return SequentialLR(optimiser, phases, [warm])


class Trainer:
    """Minimises the summed squared error between `network(*inputs)` and `targets` with AdamW.

    Outputs are overwritten with their errors, so the network must end in a linear layer or a convolution.
    """

    def __init__(
        self,
        network: nn.Module,
        inputs: Sequence[Tensor],
        targets: Sequence[Tensor],
        context: Context,
        batch: int,
        rate: float,
        decay: float = 0.0,
    ) -> None:
        self.network = network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = torch.optim.AdamW(network.parameters(), rate, weight_decay=decay, fused=True)
        self._inputs, self._targets, self._context, self._batch = inputs, targets, context, fitting(batch)
        self.steps_per_epoch = math.ceil(len(inputs[0]) / self._batch)

    def train(self, epochs: int) -> None:
        """A fixed number of epochs on a one-cycle schedule."""
        schedule = one_cycle(self.optimiser, epochs * self.steps_per_epoch)
        losses = [self._epoch(schedule.step) for _ in self._context.track(range(epochs))]
        for loss in finite(torch.stack(losses)):
            self._context.record("loss", loss)

    def epoch(self, after_step: Callable[[], None] = lambda: None) -> float:
        """One pass over the data. Returns its mean squared error."""
        return finite(self._epoch(after_step)[None])[0]

    def _epoch(self, after_step: Callable[[], None]) -> Tensor:
        total = torch.zeros((), device=self._context.device)
        order = torch.randperm(len(self._inputs[0])).to(self._context.device, non_blocking=True)
        for rows in order.split(self._batch):
            for error in self._step(rows):
                total += error.mul_(error).sum()
            after_step()
        return total / sum(target.numel() for target in self._targets)

    def _step(self, rows: Tensor) -> list[Tensor]:
        """Train on one batch, and return the errors of its outputs."""
        inputs = [_take(tensor, rows) for tensor in self._inputs]
        targets = inputs if self._targets is self._inputs else [_take(tensor, rows) for tensor in self._targets]
        with self._context.autocast():
            outputs = self.network(*inputs)
        outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        # The gradient of half the squared error is the error itself, so the loss needs no graph of its own.
        errors = [output.detach().sub_(target) for output, target in zip(outputs, targets, strict=True)]
        self.optimiser.zero_grad()
        torch.autograd.backward(outputs, errors)
        self.optimiser.step()
        return errors


def finite(losses: Tensor) -> list[float]:
    if not all(map(math.isfinite, values := losses.tolist())):
        raise ArithmeticError("training diverged")
    return values


def _take(tensor: Tensor, rows: Tensor) -> Tensor:
    if tensor.ndim != 4:
        return tensor.index_select(0, rows)
    # Seen as NHWC, a channels-last image is one block of memory to copy.
    return tensor.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
