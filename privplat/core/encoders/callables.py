"""Makes a defense of any Python callable, such as a user's own encoder."""

import copy
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from privplat.core.encoders.base import OwnEncoder
from privplat.core.encoders.conventions import USUAL, Convention
from privplat.core.encoders.determinism import trial_images
from privplat.core.interface.checks import checked_rows
from privplat.core.interface.classes import Defense
from privplat.errors import InputError
from privplat.text import NAME

REPEATS = 100  # More than for a file: a callable may have a generator of its own, whose draws cannot be seen.


def as_defense(function: Callable[[Tensor], Any], taken: Collection[str]) -> Defense:
    """It is named after the callable. No file identifies it, so its results are never taken from the cache."""
    stem = re.sub(r"[^a-z0-9_-]", "", getattr(function, "__name__", type(function).__name__).lower())
    stem = stem if re.fullmatch(NAME, stem) else "callable"
    free = next(name for name in [stem, *(f"{stem}-{n + 2}" for n in range(len(taken)))] if name not in taken)

    copies: dict[torch.device, Callable[[Tensor], Any]] = {}
    passed: set[torch.Size] = set()
    random = getattr(function, "random", False) is True

    def placed(device: torch.device) -> Callable[[Tensor], Any]:
        # Dropout left on would add noise that the real system lacks. The caller's own module stays as it is.
        if isinstance(function, nn.Module) and device not in copies:
            module = copy.deepcopy(function).to(device)
            copies[device] = module if random else module.eval()
        return copies.get(device, function)

    class Wrapped(OwnEncoder):
        name = free
        accepts = ("images", "vectors")

        @torch.no_grad()
        def release(self, images: Tensor) -> Tensor:
            self._require_once(images[:4])  # Here too, since what it gets later in a chain is not known before.
            return self.encode(images)

        def try_out(self, size: int) -> None:
            try:
                self._require_once(trial_images(size).to(self.context.device))
            except InputError:
                raise
            except Exception:  # It may need real images, or vectors. If it is broken, its release will say so.
                return

        def outputs(self, images: Tensor, convention: Convention | None = None) -> Tensor:
            output = placed(self.context.device)(images if convention is None else convention(images))
            output = torch.from_numpy(output.copy()) if isinstance(output, np.ndarray) else output
            if not isinstance(output, Tensor) or output.is_complex() or output.shape[:1] != images.shape[:1]:
                checked_rows(output, len(images), "the release")  # It names the fault.
            return output if output.shape == images.shape else output.reshape(len(output), -1)

        def meant_random(self) -> bool:
            return random

        def untried(self) -> Mapping[str, Convention]:
            return {} if getattr(function, "normalize", None) == "none" else USUAL

        def how_to_allow_randomness(self) -> str:
            return "set the callable's attribute random to True"

        def how_to_choose(self) -> str:
            return 'Convert its images inside the callable, or if 0..1 is right, set its attribute normalize to "none"'

        def _require_once(self, inputs: Tensor) -> None:
            if inputs.shape[1:] not in passed:
                with _buffers_kept():
                    self.require_auditable(inputs, REPEATS)
                passed.add(inputs.shape[1:])

    return Wrapped()


@contextmanager
def _buffers_kept() -> Iterator[None]:
    """Batch norm in training mode learns from whatever it is shown, and the module is the caller's own."""
    before: dict[Tensor, Tensor] = {}

    def note(module: nn.Module, inputs: Any) -> None:
        if module.training:
            before.update({one: one.clone() for one in module.buffers(recurse=False) if one not in before})

    with register_module_forward_pre_hook(note):
        try:
            yield
        finally:
            for buffer, value in before.items():
                buffer.copy_(value)
