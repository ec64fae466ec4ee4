"""The platform does not trust a plugin: all that one returns passes through here."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface import memory
from privplat.core.interface.data import BATCH, Release, Task
from privplat.core.interface.sources import Array
from privplat.errors import ContractError
from privplat.targets import kind_of

_SLACK = 1e-3  # Rounding can push a valid image this far out of 0..1.


def checked_rows(value: Any, count: int, what: str) -> Tensor:
    """`value` as a finite float32 tensor with `count` rows."""
    if isinstance(value, np.ndarray):
        value = torch.from_numpy(value.copy())
    if not isinstance(value, Tensor):
        raise ContractError(f"{what} must be a tensor, not {type(value).__name__}")
    if value.ndim == 0 or len(value) != count or value.numel() == 0:
        raise ContractError(f"{what} has shape {list(value.shape)}, but needs one row for each of {count} images")
    if value.is_complex():
        raise ContractError(f"{what} is complex: return its real and imaginary parts as numbers of their own")
    rows = value.detach().float()
    if not torch.stack([rows.amin(), rows.amax()]).isfinite().all():
        raise ContractError(f"{what} holds NaN or infinity")
    return rows


def checked_release(output: Any, inputs: Tensor) -> tuple[Array, Array]:
    """The release as it is stored, with images rounded to 8 bits, and each image's status."""
    count = len(inputs)
    values, ok = (output.values, output.ok) if isinstance(output, Release) else (output, torch.ones(count))
    values, ok = checked_rows(values, count, "the release"), checked_rows(ok, count, "the release's status")
    if ok.ndim != 1:
        raise ContractError(f"the release's status has shape {list(ok.shape)}, not [{count}]")
    if values.ndim == 2:
        return values.cpu().numpy().copy(), ok.bool().cpu().numpy()
    if values.shape != inputs.shape:
        raise ContractError(
            f"the release has shape {list(values.shape)}. It must be images like its input, {list(inputs.shape)}, "
            f"or vectors [{count}, D]"
        )
    return _quantised(values, np.dtype(np.uint8), "the release"), ok.bool().cpu().numpy()


def checked_guess(output: Any, task: Task, originals: Array) -> Array:
    """The guess as it is stored. Images keep the originals' bit depth."""
    target, count = task.target, len(task.victims)
    guess = checked_rows(output, count, "the guess")
    shape = [count, *kind_of(target).guess_shape(target, originals.shape[1:], len(task.gallery or ()))]
    if list(guess.shape) != shape:
        raise ContractError(f"the guess for {target.name} has shape {list(guess.shape)}, not {shape}")
    return _quantised(guess, originals.dtype, "the guess") if kind_of(target).guesses_images else guess.cpu().numpy()


def checked_values(output: Any, count: int) -> Array:
    values = checked_rows(output, count, "the metric's result")
    if values.ndim > 2:
        raise ContractError(f"the metric's result has shape {list(values.shape)}, not [{count}] or [{count}, K]")
    return values.cpu().numpy()


def _quantised(images: Tensor, dtype: np.dtype[Any], what: str) -> Array:
    low, high = images.amin().item(), images.amax().item()
    if low < -_SLACK or high > 1 + _SLACK:
        raise ContractError(f"{what} runs from {low:.3g} to {high:.3g}, but images must stay within 0..1")
    levels = memory.blank(images.shape, dtype)
    for start in range(0, len(images), BATCH):
        part = (images[start : start + BATCH].clamp(0, 1) * np.iinfo(dtype).max).round()
        levels[start : start + BATCH] = (part.byte() if dtype == np.uint8 else part).cpu().numpy()
    return levels
