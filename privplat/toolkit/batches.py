"""Working through data a batch at a time, so that memory does not grow with the dataset."""

from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor

from privplat.core.interface.data import BATCH, Rows
from privplat.core.interface.memory import blank_tensor, fitting, on_host

__all__ = ["Data", "batches", "blank_tensor", "each", "fitting", "joined", "mean_of", "on_host"]

Data = Tensor | Rows


def batches(data: Data, size: int = BATCH) -> Iterator[Tensor]:
    size = fitting(size)
    return (data[start : start + size] for start in range(0, len(data), size))


def joined(parts: Iterable[Tensor], count: int) -> Tensor:
    """`torch.cat` of `count` rows in all. On the CPU a large result lies in a file."""
    result, filled = None, 0
    for part in parts:
        if result is None:
            last = part.ndim == 4 and not part.is_contiguous() and part.is_contiguous(memory_format=torch.channels_last)
            shape = part.permute(0, 2, 3, 1).shape if last else part.shape
            result = blank_tensor((count, *shape[1:]), part.dtype, part.device)
            result = result.permute(0, 3, 1, 2) if last else result
        result[filled : filled + len(part)] = part
        filled += len(part)
    assert result is not None and filled == count
    return result


def each(function: Callable[..., Tensor], *data: Data, size: int = BATCH) -> Tensor:
    """The function's results for matching batches of the data, joined."""
    if torch.compiler.is_exporting():  # A program's batch has no fixed size to split.
        return function(*data)
    return joined(map(function, *(batches(one, size) for one in data)), len(data[0]))


def mean_of(function: Callable[..., Tensor], *data: Data) -> Tensor:
    """The mean row of `each`, in float64."""
    total = sum(part.sum(0, dtype=torch.float64) for part in map(function, *map(batches, data)))
    assert isinstance(total, Tensor)
    return total / len(data[0])
