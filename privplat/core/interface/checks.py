"""The platform does not trust a plugin: all that one declares or returns passes through here."""

import inspect
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface import memory
from privplat.core.interface.classes import Attack, Defense, Metric
from privplat.core.interface.data import BATCH, Array, Listing, Release, Task
from privplat.core.interface.plugin import Plugin, parameter_model
from privplat.errors import ContractError, InputError, some
from privplat.targets import KINDS, kind_of
from privplat.text import NAME

RELEASE_KINDS = ("images", "vectors")
_SLACK = 1e-3  # Rounding can push a valid image this far out of 0..1.


def check_class(cls: type[Plugin]) -> None:
    def require(attribute: str, allowed: Collection[str], several: bool = True) -> None:
        value = getattr(cls, attribute, None)
        values = value if several else [value]
        if not isinstance(values, tuple | list) or not values or any(item not in allowed for item in values):
            form = "a tuple of some" if several else "one"
            raise ContractError(f"{cls.__name__}.{attribute} must be {form} of: {', '.join(allowed)}")

    name = getattr(cls, "name", None)
    if not isinstance(name, str) or not re.fullmatch(NAME, name) or name != name.lower():
        raise ContractError(f"{cls.__name__} needs a name of lower-case letters, digits and hyphens")
    if cls.variant is not None and not re.fullmatch(r"[a-z0-9_-]+", cls.variant):
        raise ContractError(f"{cls.__name__}'s variant must be lower-case letters, digits and hyphens")
    if inspect.isabstract(cls):
        raise ContractError(f"{cls.__name__} must define {', '.join(sorted(vars(cls)['__abstractmethods__']))}")
    fields = parameter_model(cls).model_fields
    if cls.positional is not None and cls.positional not in fields:
        raise ContractError(f"{cls.__name__}.positional must name one of its parameters")
    if issubclass(cls, Defense):
        require("accepts", RELEASE_KINDS)
    if issubclass(cls, Attack | Metric):
        require("targets", KINDS)
    if issubclass(cls, Attack):
        require("releases", RELEASE_KINDS)
        require("knows", ("own-model", "naive", "informed"), several=False)
    if issubclass(cls, Metric):
        require("output", ("number", "table"), several=False)
    if cls.__init__ is not Plugin.__init__:
        raise ContractError(f"{cls.__name__} must not define __init__: declare parameters as annotated attributes")
    if not any(field.is_required() for field in fields.values()):
        cls()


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


def check_listing(listing: Any) -> None:
    if not isinstance(listing, Listing):
        raise ContractError(f"load() must return a Listing, not {type(listing).__name__}")
    count = len(listing.files)
    if count == 0:
        raise InputError("the dataset lists no images")
    columns = [("images", listing.images), ("subjects", listing.subjects), *listing.labels.items()]
    for name, column in columns:
        if column is not None and len(column) != count:
            raise ContractError(f"the listing has {count} files but {len(column)} entries for {name}")
    if len(set(listing.files)) != count:
        raise ContractError("the listing's file names are not unique")
    if strangers := {name for pair in listing.pairs for name in pair} - set(listing.files):
        raise ContractError(f"the listing's pairs name files that it lacks: {some(sorted(strangers))}")


def _quantised(images: Tensor, dtype: np.dtype[Any], what: str) -> Array:
    low, high = images.amin().item(), images.amax().item()
    if low < -_SLACK or high > 1 + _SLACK:
        raise ContractError(f"{what} runs from {low:.3g} to {high:.3g}, but images must stay within 0..1")
    levels = memory.blank(images.shape, dtype)
    for start in range(0, len(images), BATCH):
        part = (images[start : start + BATCH].clamp(0, 1) * np.iinfo(dtype).max).round()
        levels[start : start + BATCH] = (part.byte() if dtype == np.uint8 else part).cpu().numpy()
    return levels
