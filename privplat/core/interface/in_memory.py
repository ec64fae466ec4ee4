"""Lets an array, a tensor or a DataFrame stand where a plugin takes a path."""

import hashlib
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pydantic

from privplat.core.interface.plugin import expanded
from privplat.core.interface.sources import Array, Vectors
from privplat.errors import InputError


class InMemory(str):
    """As text it names the data's shape and content, so labels, keys and the store need know nothing more of it."""

    value: Any
    """A NumPy array, a DataFrame or `Vectors`."""

    @classmethod
    def wrapping(cls, value: Any, named: bool = True) -> Self | Any:
        """Any other value comes back as it is. It takes less time if it need not be `named` for its content."""
        pandas, torch = sys.modules.get("pandas"), sys.modules.get("torch")
        if isinstance(value, Vectors):
            value = replace(
                value, values=_array(value.values), files=None if value.files is None else list(value.files)
            )
            kind, shape = "vectors", value.values.shape
            content = [
                value.values,
                *map(np.asarray, value.others.values()),
                np.array([*(value.files or ()), *value.private], str),
            ]
        elif pandas and isinstance(value, pandas.DataFrame):
            kind, shape, content = "table", value.shape, [_hashed(value[name]) for name in value.columns.unique()]
            content += [np.array([*map(str, value.index), *map(str, value.columns)])]
        elif isinstance(value, np.ndarray) or (torch and isinstance(value, torch.Tensor)):
            value = _array(value)
            kind, shape, content = "array", value.shape, [value]
        else:
            return value
        checksum = hashlib.sha256()
        for part in content if named else ():
            checksum.update(np.ascontiguousarray(part.astype(str) if part.dtype.hasobject else part).tobytes())
        wrapped = cls(f"{kind}-{'x'.join(map(str, shape))}-{checksum.hexdigest()[:8]}")
        wrapped.value = value
        return wrapped

    @property
    def holds_images(self) -> bool:
        """Tokens [N, T, D] are told from grey images by their negative numbers."""
        shaped = isinstance(self.value, np.ndarray) and self.value.ndim > 2
        return shaped and (self.value.ndim > 3 or self.value.min(initial=0) >= 0)

    def images(self) -> list[Array]:
        """Of [N, H, W], [N, H, W, C] or [N, C, H, W]: each as uint8 or uint16, with its channels last."""
        if not self.holds_images or self.value.ndim > 4 or not self.value.size:
            raise InputError(f"{self} must be images of the shape [N, H, W], [N, H, W, 3] or [N, 3, H, W]")
        pixels = self.value
        if pixels.ndim == 4 and pixels.shape[1] <= 4 < pixels.shape[3]:
            pixels = np.moveaxis(pixels, 1, 3)
        if pixels.dtype in (np.uint8, np.uint16):
            return list(pixels)
        if pixels.dtype.kind not in "biuf" or not 0 <= pixels.min() <= pixels.max() <= 255:
            raise InputError(f"the pixels of {self} must be uint8, uint16, or numbers in 0..1 or 0..255")
        levels = pixels.astype(np.float32) * (255 if pixels.max() <= 1 else 1)
        if np.abs(levels - levels.round()).max() < 1e-3:
            return list(levels.round().astype(np.uint8))
        return list((levels * 257).round().astype(np.uint16))

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: pydantic.GetCoreSchemaHandler) -> Any:
        return handler(str)


def _path_or_data(value: Any) -> Any:
    if isinstance(value, list | tuple) and len({getattr(one, "shape", None) for one in value} - {None}) == 1:
        value = np.stack([_array(one) for one in value])
    if isinstance(value := InMemory.wrapping(value), InMemory):
        return value
    if not isinstance(value, str | Path) or not value:
        raise ValueError("must be a path, an array, a tensor or a DataFrame")
    return expanded(value)


PathOrData = Annotated[
    Path | InMemory,
    pydantic.PlainValidator(_path_or_data, json_schema_input_type=str),
    pydantic.PlainSerializer(str, when_used="json"),
]
"""The type of a parameter that takes either."""


def _array(value: Any) -> Array:
    if hasattr(value, "detach"):
        # NumPy has no bfloat16.
        return (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy(force=True)
    return np.asarray(value)


def _hashed(column: Any) -> Array:
    values = column.to_numpy()
    if not values.dtype.hasobject:
        return values
    return np.array(
        [
            hashlib.sha256(repr(cell.tolist() if hasattr(cell, "tolist") else cell).encode()).hexdigest()
            for cell in values
        ]
    )
