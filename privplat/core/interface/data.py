"""What plugins are handed, and what they hand back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from privplat.core.interface import memory
from privplat.core.interface.sources import Array
from privplat.errors import InputError, NotApplicable, unknown
from privplat.targets.base import Target

BATCH = 128


class Rows:
    """Images [N, 3, H, W] or vectors [N, D], held compactly.

    Indexing gives a new float32 tensor on the step's device, with images in 0..1: `rows[:]` is all of them.
    """

    def __init__(self, array: Array, device: torch.device | str = "cpu") -> None:
        self._array = array
        self.device = torch.device(device)

    def __len__(self) -> int:
        return len(self._array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def kind(self) -> str:
        """`vectors` or `images`."""
        return "vectors" if self._array.ndim == 2 else "images"

    @cached_property
    def resident(self) -> bool:
        """Whether indexing by a tensor, as training does, is served from a copy on the device."""
        return memory.stays_on(self.device, self._array.nbytes)

    def __getitem__(self, index: Any) -> Tensor:
        if isinstance(index, Tensor) and self.resident:
            values = self._copy[index].to(torch.float32, copy=index.ndim == 0)
        else:
            part = np.array(self._array[index.cpu().numpy() if isinstance(index, Tensor) else index], order="C")
            values = torch.from_numpy(part).to(self.device).float()
        return values.div_(np.iinfo(self._array.dtype).max) if self._array.dtype.kind == "u" else values

    def batches(self, size: int = BATCH) -> Iterator[Tensor]:
        for start in range(0, len(self), size := memory.fitting(size)):
            yield self[start : start + size]

    def take(self, index: Array) -> "Rows":
        """A copy of some rows, which keeps no reference to the others."""
        return type(self)(memory.taken(self._array, index), self.device)

    @staticmethod
    def joined(parts: Sequence["Rows"]) -> "Rows":
        first = parts[0]._array
        whole = memory.blank((sum(map(len, parts)), *first.shape[1:]), first.dtype)
        return Rows(np.concatenate([part._array for part in parts], out=whole), parts[0].device)

    @cached_property
    def _copy(self) -> Tensor:
        kind = np.int32 if self._array.dtype == np.uint16 else None  # CUDA cannot index uint16.
        return torch.from_numpy(np.array(self._array, kind, order="C")).to(self.device)


class Absent(Rows):
    """Stands for the images of a dataset that has none. Whatever reads them is skipped."""

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotApplicable("the dataset has no images")

    def __getitem__(self, index: Any) -> Tensor:
        raise NotApplicable("the dataset has no images")


@dataclass(frozen=True)
class Examples:
    """The data of one role: what a defense or a model is fitted on, or what an attacker learns from."""

    images: Rows
    """Originals. For a later defense in a chain, the release of the one before it."""
    subjects: Array
    """[N] integers, equal for images of one person."""
    labels: Mapping[str, Array] = field(default_factory=dict)
    """For each label, [N] class indices with -1 where it is missing. For each quantity, floats with NaN."""
    hide: tuple[Target, ...] = ()
    keep: tuple[Target, ...] = ()
    features: Mapping[str, Rows] = field(default_factory=dict)
    """The outputs that `Defense.features` asked for."""

    def column(self, target: Target | str) -> Tensor:
        """A target's labels [N] on the device: int64 classes with -1 if missing, or float32 quantities with NaN."""
        name = target if isinstance(target, str) else target.name
        if name not in self.labels:
            raise unknown("label", name, self.labels)
        values = torch.tensor(self.labels[name])
        return values.to(self.images.device, torch.float32 if values.is_floating_point() else torch.int64)

    def batches(self, *targets: Target | str, size: int = 64, of: Rows | None = None) -> Iterator[tuple[Tensor, ...]]:
        """One shuffled epoch of `(images, labels, ...)`, without the rows that lack one of these labels.

        Batches are of even sizes up to `size`, since batch norm cannot train on a last one of one image. `of` takes
        the place of the images, as `task.learn_release` does for an attacker.
        """
        inputs, columns = self.images if of is None else of, [self.column(target) for target in targets]
        rows = torch.randperm(len(inputs)).to(inputs.device)
        for column in columns:
            rows = rows[~column[rows].isnan() if column.is_floating_point() else column[rows] >= 0]
        if not len(rows):
            raise InputError("no image has all the labels that batches() was asked for")
        for batch in rows.tensor_split(-(-len(rows) // memory.fitting(size, least=4))):
            yield inputs[batch], *(column[batch] for column in columns)


@dataclass(frozen=True)
class Release:
    """What a defense that can fail returns: every image's output, and `ok` [N], false where it failed."""

    values: Tensor
    ok: Tensor


@dataclass(frozen=True)
class Task:
    """All that an attacker has. The victims come in random order, without their truth."""

    target: Target
    learn: Examples
    """The attacker's own originals, with their subjects and the target's labels."""
    learn_release: Rows
    victims: Rows
    """The victims' releases. For `identity`, the probes."""
    query: Callable[[Tensor], Tensor]
    """Run the fitted defense on images of the attacker's choice."""
    public: Callable[[], Mapping[str, Any]]
    """Load the models that the defense makes public."""
    earlier: Mapping[str, Rows] = field(default_factory=dict)
    """The guesses about the same victims that `Attack.builds_on` asked for."""
    gallery: Rows | None = None
    """For `identity`: other images of the victims, as originals or as releases, whichever the attack declares."""
    learn_plain: Rows | None = None
    """What a naive attacker learns from: the attacker's data where it first has the release's shape. That is the
    originals for released images, and for `encoder+noise` the encoder's clean vectors."""
    pseudonyms: Array | None = None
    """Only if the attack `pools`: [N] integers, equal for the victims' releases of one person."""
    suspects: Rows | None = None
    """For `membership`: the original of each release. Whoever asks about a person has their photo."""
    runnable: bool = True
    """False if the release was made elsewhere, so that `query` cannot work."""
    fresh: Sequence[Rows] = ()
    """Up to `Attack.fresh_draws` more releases like `learn_release`. A defense that is not random gives none."""
