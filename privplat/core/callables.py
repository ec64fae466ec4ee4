"""Makes a defense of any Python callable, such as a user's own encoder."""

import copy
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from privplat.core.interfaces import Defense
from privplat.core.spec import NAME


def as_defense(function: Callable[[Tensor], Any], taken: Collection[str]) -> Defense:
    """It is named after the callable. No file identifies it, so its results are never taken from the cache."""
    stem = re.sub(r"[^a-z0-9_-]", "", getattr(function, "__name__", type(function).__name__).lower())
    stem = stem if re.fullmatch(NAME, stem) else "callable"
    free = next(name for name in [stem, *(f"{stem}-{n + 2}" for n in range(len(taken)))] if name not in taken)

    copies: dict[torch.device, Callable[[Tensor], Any]] = {}

    def placed(device: torch.device) -> Callable[[Tensor], Any]:
        # Dropout left on would add noise that the real system lacks. The caller's own module stays as it is.
        if isinstance(function, nn.Module) and device not in copies:
            copies[device] = copy.deepcopy(function).to(device).eval()
        return copies.get(device, function)

    class Wrapped(Defense):
        name = free
        accepts = ("images", "vectors")
        trained_elsewhere = True

        @torch.no_grad()
        def release(self, images: Tensor) -> Any:
            return self._apply(images)

        def public(self) -> Mapping[str, Any]:
            return {"encoder": self._apply}

        def _apply(self, images: Tensor) -> Any:
            output = placed(self.context.device)(images)
            maps = getattr(output, "ndim", 2) != 2 and tuple(output.shape) != tuple(images.shape)
            return output.reshape(len(output), -1) if maps and output.ndim else output

    return Wrapped()
