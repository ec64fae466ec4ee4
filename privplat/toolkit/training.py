"""The training loop for squared error: data stays on the device, channels-last, in the context's precision."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from privplat.core.interface.context import Context
from privplat.toolkit.batches import fitting, joined
from privplat.toolkit.replaying import adamw, replayed, scale_rates

WARM_UP = 0.15


def stack(batches: Iterable[Tensor], context: Context, count: int | None = None) -> Tensor:
    """Join batches into one tensor in the type that training uses. Told their `count` of rows, it holds none twice."""
    parts = (batch.to(context.dtype) for batch in batches)
    return torch.cat(list(parts)) if count is None else joined(parts, count)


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
        replay: bool = False,
    ) -> None:
        """With `replay`, the network promises what `replayed` asks of a step."""
        self.network = network.to(context.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.optimiser = adamw([{"params": network.parameters(), "lr": rate}], decay, context.device)
        self._inputs, self._targets, self._context, self._batch = inputs, targets, context, fitting(batch)
        self.steps_per_epoch = math.ceil(len(inputs[0]) / self._batch)
        self._total = torch.zeros((), device=context.device)
        # Not a bound method: that cycle would hold the data on the GPU until the next garbage collection.
        step = partial(_step, self.network, self.optimiser, inputs, targets, self._total, context)
        self._step = replayed(step, context.device) if replay else step

    def train(self, epochs: int) -> None:
        """A fixed number of epochs on a one-cycle schedule."""
        factors = map(one_cycle(epochs * self.steps_per_epoch), itertools.count())

        def next_rate() -> None:
            scale_rates(self.optimiser, next(factors))

        next_rate()
        losses = [self._pass(next_rate) for _ in self._context.track(range(epochs))]
        for loss in finite(torch.stack(losses)):
            self._context.record("loss", loss)

    def epoch(self, after_step: Callable[[], None] = lambda: None) -> float:
        """One pass over the data. Returns its mean squared error."""
        return finite(self._pass(after_step)[None])[0]

    def _pass(self, after_step: Callable[[], None]) -> Tensor:
        self._total.zero_()
        order = torch.randperm(len(self._inputs[0])).to(self._context.device, non_blocking=True)
        for rows in order.split(self._batch):
            self._step(rows)
            after_step()
        return self._total / sum(target.numel() for target in self._targets)


def finite(losses: Tensor) -> list[float]:
    if not all(map(math.isfinite, values := losses.tolist())):
        raise ArithmeticError("training diverged")
    return values


def _step(
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    all_inputs: Sequence[Tensor],
    all_targets: Sequence[Tensor],
    total: Tensor,
    context: Context,
    rows: Tensor,
) -> None:
    inputs = [_take(tensor, rows) for tensor in all_inputs]
    targets = inputs if all_targets is all_inputs else [_take(tensor, rows) for tensor in all_targets]
    with context.autocast():
        outputs = network(*inputs)
    outputs = [outputs] if isinstance(outputs, Tensor) else outputs
    # The gradient of half the squared error is the error itself, so the loss needs no graph of its own.
    errors = [output.detach().sub_(target) for output, target in zip(outputs, targets, strict=True)]
    optimiser.zero_grad()
    torch.autograd.backward(outputs, errors)
    optimiser.step()
    for error in errors:
        total += error.mul_(error).sum()


def _take(tensor: Tensor, rows: Tensor) -> Tensor:
    if tensor.ndim != 4:
        return tensor.index_select(0, rows)
    # Seen as NHWC, a channels-last image is one block of memory to copy.
    return tensor.permute(0, 2, 3, 1).index_select(0, rows).permute(0, 3, 1, 2)
