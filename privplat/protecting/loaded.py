"""A saved defense, ready to be called on new images or vectors."""

import functools
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.core.data import images
from privplat.core.data.contrast import Scale
from privplat.core.engine.graph import Hardware
from privplat.core.interface.context import Context, seeded, true_fp32
from privplat.core.interface.data import Rows
from privplat.core.interface.in_memory import InMemory
from privplat.core.interface.sources import Array, ImageSource
from privplat.core.steps.decode import decoded
from privplat.core.steps.defense import release_batch
from privplat.errors import InputError, PrivplatError, some
from privplat.protecting.saved_defense import Fitted

VECTORS_AT_ONCE = 4096


class LoadedDefense:
    """Call it on vectors [N, D], or on images as `privplat.run` takes them. Only a tensor gives a tensor.

    Released images are float [N, 3, H, W] in 0..1. Noise is fresh in each call, from the operating system.
    """

    normalize = "none"  # For an audit of it as a callable.

    def __init__(self, defense: Fitted, hardware: Hardware) -> None:
        self.label, self.origin, self._fitted = defense.label, defense.origin, defense
        self._context = Context(secrets.randbits(32), hardware.device, hardware.precision)
        self._chain = defense.live(self._context)

    def __call__(self, inputs: Any) -> Any:
        if any(isinstance(name, str) for name in getattr(inputs, "columns", ())):
            inputs = inputs.iloc[:, self.columns(list(map(str, inputs.columns)), "the table")]
        try:
            data = InMemory.wrapping(inputs if isinstance(inputs, Tensor) else np.asarray(inputs), named=False)
            len(data.value)
        except (TypeError, ValueError):
            raise InputError(f"{self.label} takes an array of {self.takes}, all of one shape") from None
        values, ok = self.release(self._sized(data) if data.holds_images else data.value)
        if not ok.all():
            raise PrivplatError(f"{self.label} failed on {(~ok).sum()} of {len(ok)} images")
        return torch.from_numpy(values).to(inputs.device) if isinstance(inputs, Tensor) else values

    def __repr__(self) -> str:
        return f"<{self.label}, for {self.takes}>"

    @property
    def takes(self) -> str:
        return f"vectors of {self.origin.width} numbers" if self.origin.width else "images"

    @functools.cached_property
    def random(self) -> bool:
        inputs = self._fitted.trial_inputs(8).numpy()
        return not np.array_equal(self.release(inputs)[0], self.release(inputs)[0])

    def columns(self, header: Sequence[str], table: str) -> list[int]:
        """Where in a table's header the columns are that it was fitted on."""
        if not (own := self.origin.header):
            return list(range(len(header)))
        places = {name.casefold(): n for n, name in enumerate(header)} | {name: n for n, name in enumerate(header)}
        found = [places.get(name, places.get(name.casefold(), -1)) for name in own]
        if absent := [name for name, place in zip(own, found, strict=True) if place < 0]:
            raise InputError(f"{table} lacks columns that the defense was fitted on: {some(absent)}")
        series, others = set(map(_series, own)), sorted(set(range(len(header))) - set(found))
        if more := [header[place] for place in others if _series(header[place]) in series]:
            raise InputError(f"{self.label} was fitted on {self.takes}, and {table} also has {some(more)}")
        return found

    def release(self, rows: Array, names: Sequence[str] = ()) -> tuple[Array, Array]:
        """Of vectors, or of images [N, 3, size, size]: float32 releases, and a mask of those that did not fail."""
        given = "images" if rows.ndim > 2 else f"vectors of {rows.shape[1]} numbers" if rows.ndim == 2 else "one row"
        if given != self.takes or not len(rows):
            raise InputError(f"{self.label} was fitted on {self.takes}, and is given {given if len(rows) else 'none'}")
        if rows.ndim == 2:
            with np.errstate(over="ignore"):
                rows = rows.astype(np.float32) if rows.dtype.kind in "biuf" else np.full((len(rows), 1), np.nan)
            if broken := np.flatnonzero(~np.isfinite(rows).all(axis=1)).tolist():
                where = some([names[row] if names else f"row {row}" for row in broken])
                raise InputError(f"the vectors must be finite numbers that float32 can hold. These are not: {where}")
        size = VECTORS_AT_ONCE if rows.ndim == 2 else release_batch(self._context.device)
        # A plugin's own noise must not follow from a seed that the caller has set.
        with seeded(secrets.randbits(32), self._context.device), true_fp32():
            parts = [self._chain.release(batch) for batch in Rows(rows, self._context.device).batches(size)]
        return np.concatenate([values.cpu().numpy() for values, _ in parts]), np.concatenate([ok for _, ok in parts])

    def decoded(
        self, sources: Sequence[ImageSource], size: int, crop: Callable[[Array], Array | None] | None = None
    ) -> tuple[Array, Array]:
        """Scaled as its dataset was, with a mask of those in which `crop` found nothing."""
        known = {unit: scale and Scale(**scale) for unit, scale in self.origin.scales.items()}
        values, uncropped, scaling = decoded(Context(), sources, size, crop, known)
        if scaling.problems:
            raise InputError(scaling.problems[0])
        return values, uncropped

    def _sized(self, data: InMemory) -> Array:
        if self.origin.width:
            return data.value
        size = self.origin.size
        if data.value.dtype.kind == "f" and data.value.shape[1:] == (3, size, size) and data.value.max() <= 1:
            return data.value.astype(np.float32)
        if size:
            return self.decoded(data.images(), size)[0]
        return np.stack([images.shown(images.load(one)).transpose(2, 0, 1) for one in data.images()])


def _series(column: str) -> str:
    return re.sub(r"\d+", "#", column.casefold())
