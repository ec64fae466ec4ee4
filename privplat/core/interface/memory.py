"""Keeps a step within its memory: large arrays lie in files, and batches shrink after a GPU ran out."""

import ctypes
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray

LARGE_BYTES = 2**25
_HOST = torch.device("cpu")
_NO_MEMORY = re.compile(
    r"(CUDA|HIP)( driver)? error: out of memory|(CU|HIP)[A-Z_]+_ALLOC(ATION)?_FAILED"
    r"|Unable to find a valid cuDNN algorithm|unable to find an engine to execute this computation"
)
"""The last two are what a convolution says when no algorithm has room for its workspace."""


@dataclass(frozen=True)
class Allowance:
    folder: Path | None = None
    """Where large arrays go. The system's temporary folder is often memory itself."""
    shrink: int = 1


_current: ContextVar[Allowance] = ContextVar("allowance", default=Allowance())  # noqa: B039  (It is frozen.)


@contextmanager
def within(allowance: Allowance) -> Iterator[None]:
    token = _current.set(allowance)
    try:
        yield
    finally:
        _current.reset(token)


def fitting(batch: int, least: int = 1) -> int:
    """This batch size, or a smaller one if the step is being repeated for lack of memory."""
    return max(min(least, batch), batch // _current.get().shrink)


def ran_out(error: BaseException) -> bool:
    """Whether a GPU lacked memory. Only PyTorch's own allocator has an error class for that."""
    if isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and _NO_MEMORY.search(str(error)) is not None


def on_host(device: torch.device) -> bool:
    """Whether reading a tensor's value costs no wait."""
    return device == _HOST


def stays_on(device: torch.device, size: int) -> bool:
    """Whether so many bytes should be copied to the device once, rather than a batch at a time."""
    if on_host(device) or _current.get().shrink > 1:
        return False
    return device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] // 4


def tidy() -> None:
    """Give freed memory back. glibc cannot reuse the gaps that large tensors leave between small ones that stay."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def blank(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros. Many are mapped from a file with no name, so the system can page them out, and a kill frees them."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < LARGE_BYTES:
        return np.zeros(shape, dtype)
    with tempfile.TemporaryFile(dir=_current.get().folder) as file:
        if hasattr(os, "posix_fallocate"):  # Otherwise a full disk would kill the process at some later write.
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=tuple(shape)))


def taken(array: NDArray[Any], index: NDArray[Any]) -> NDArray[Any]:
    """`array[index]`, for row numbers or a mask."""
    rows = np.arange(len(array))[index]
    result = blank((len(rows), *array.shape[1:]), array.dtype)
    block = max(1, 2**22 // max(1, result[:1].nbytes))
    for start in range(0, len(rows), block):
        result[start : start + block] = array[rows[start : start + block]]
    return result


def blank_tensor(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if not on_host(device) or math.prod(shape) * dtype.itemsize < LARGE_BYTES:
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(blank([math.prod(shape) * dtype.itemsize], np.uint8)).view(dtype).view(tuple(shape))
