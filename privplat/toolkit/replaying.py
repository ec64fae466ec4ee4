"""Training steps as CUDA graphs. Our networks are so small that launching their kernels should dominate.

They are off unless PRIVPLAT_CUDA_GRAPHS=1, until benchmarks/gpu.py has shown on a GPU that they are right and pay.
"""

import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

WARM_UP = 2


def _wanted(device: torch.device) -> bool:
    return device.type == "cuda" and os.environ.get("PRIVPLAT_CUDA_GRAPHS") == "1"


def adamw(groups: Iterable[dict[str, Any]], decay: float, device: torch.device) -> torch.optim.AdamW:
    """One that can be replayed. Each group has `params` and an `lr`. A replay sees what `scale_rates` does to that."""
    cuda = _wanted(device)
    groups = [group | {"peak": group["lr"]} for group in groups]
    for group in groups if cuda else ():
        group["lr"] = torch.tensor(group["lr"], device=device)
    return torch.optim.AdamW(groups, weight_decay=decay, fused=True, capturable=cuda)


def scale_rates(optimiser: torch.optim.Optimizer, factor: float) -> None:
    for group in optimiser.param_groups:
        if isinstance(group["lr"], Tensor):
            group["lr"].fill_(factor * group["peak"])
        else:
            group["lr"] = factor * group["peak"]


def replayed(step: Callable[[Tensor], None], device: torch.device) -> Callable[[Tensor], None]:
    """With graphs, `step(rows)` is recorded once for each length of `rows`. Otherwise it is left as it is.

    It must launch the same kernels each time, never touch the host, and leave its results in tensors that exist.
    """
    if not _wanted(device):
        return step
    graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor]] = {}
    calls: Counter[int] = Counter()

    def run(rows: Tensor) -> None:
        if (count := len(rows)) not in graphs:
            calls[count] += 1
            (stream := _side_stream(device)).wait_stream(torch.cuda.current_stream(device))
            with torch.cuda.stream(stream):
                if calls[count] <= WARM_UP:
                    step(rows)
                else:
                    graphs[count] = _recorded(step, rows.clone())
            torch.cuda.current_stream(device).wait_stream(stream)
        if count in graphs:
            graph, place = graphs[count]
            place.copy_(rows)
            graph.replay()

    return run


def _recorded(step: Callable[[Tensor], None], rows: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    torch.cuda.synchronize()
    torch.cuda.empty_cache()  # Nothing can be freed while recording, and earlier graphs' memory is still cached.
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin(capture_error_mode="thread_local")
    try:
        step(rows)
    finally:
        graph.capture_end()
    return graph, rows


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all, since each stream keeps a workspace of its own."""
    return torch.cuda.Stream(device)
