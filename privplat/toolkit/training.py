"""The training loop for squared error: data stays on the device, channels-last, in the context's precision."""

import math
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from privplat.core.context import Context

WARM_UP = 0.15


def stack(batches: Iterable[Tensor], context: Context) -> Tensor:
    """Join batches into one tensor in the type that training uses."""
    return torch.cat([batch.to(context.dtype) for batch in batches])


def one_cycle(steps: int) -> Callable[[int], float]:
    """The learning rate's factor at each step: a linear warm-up, then a cosine down to zero."""
    warm = max(1, round(WARM_UP * steps))
    return lambda step: min((step + 1) / warm, (1 + math.cos(math.pi * max(0, step - warm) / (steps + 1 - warm))) / 2)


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
        self._inputs, self._targets, self._context, self._batch = inputs, targets, context, batch
        self.steps_per_epoch = math.ceil(len(inputs[0]) / batch)

    def train(self, epochs: int) -> None:
        """A fixed number of epochs on a one-cycle schedule."""
        schedule = torch.optim.lr_scheduler.LambdaLR(self.optimiser, one_cycle(epochs * self.steps_per_epoch))
        for _ in self._context.track(range(epochs)):
            self._context.record("loss", self.epoch(schedule.step))

    def epoch(self, after_step: Callable[[], None] = lambda: None) -> float:
        """One pass over the data. Returns its mean squared error."""
        total = torch.zeros((), device=self._context.device)
        for rows in torch.randperm(len(self._inputs[0])).to(self._context.device).split(self._batch):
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
            after_step()
            for error in errors:
                total += error.mul_(error).sum()
        loss = total.item() / sum(target.numel() for target in self._targets)
        if not math.isfinite(loss):
            raise ArithmeticError("training diverged")
        return loss


def _take(tensor: Tensor, rows: Tensor) -> Tensor:
    if tensor.ndim != 4:
        return tensor.index_select(0, rows)
    # Seen as NHWC, a channels-last image is one block of memory to copy.
    return tensor.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
