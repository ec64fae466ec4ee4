"""What the audits of a user's own encoder share, be it a file or a Python callable."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from privplat.core.encoders import convention_trial, determinism
from privplat.core.encoders.conventions import Convention
from privplat.core.interface.classes import Defense
from privplat.core.interface.context import seeded
from privplat.core.interface.data import Examples
from privplat.core.interface.memory import fitting, on_host
from privplat.errors import InputError

BATCH = 16
LARGEST_EXACT = 2**24
"""Beyond it, float32 skips whole numbers."""
LOST_SHARE = 1e-3


class OwnEncoder(Defense):
    """An encoder that was made elsewhere, and must run here as it does in production."""

    trained_elsewhere = True

    @abstractmethod
    def outputs(self, images: Tensor, convention: Convention | None = None) -> Tensor:
        """In the encoder's own precision. By default, with the convention that the user gave."""

    @abstractmethod
    def meant_random(self) -> bool: ...

    @abstractmethod
    def untried(self) -> Mapping[str, Convention]:
        """The conventions that the user has not ruled out."""

    @abstractmethod
    def how_to_allow_randomness(self) -> str: ...

    @abstractmethod
    def how_to_choose(self) -> str:
        """How to take another convention, and how to keep the present one."""

    def vetted(self, size: int | None) -> Self:
        """Ready for a study with this `--size`. What cannot be audited is refused, before any data is read."""
        return self

    def try_out(self, size: int) -> None:
        """Refuse what only shows once the size of its chain's images is known."""

    def introduced(self, size: int) -> str | None:
        """How it is fed, if the user might not expect that. `size` is that of its chain's images."""
        return None

    def require_auditable(self, inputs: Tensor, repeats: int) -> None:
        with seeded(0, inputs.device), torch.no_grad():
            values = self.outputs(inputs.clone())
            fault = None if self.meant_random() else determinism.unsteadiness(self.outputs, inputs, repeats)
        if values.dtype != torch.float32 and (largest := values.double().abs().max()) > LARGEST_EXACT:
            raise InputError(
                f"{self.label} gives numbers as large as {largest:.3g}, whose low bits the attackers' float32 would "
                "lose. Store its vectors, and audit those with embeddings:file="
            )
        if fault:
            raise InputError(
                f"{self.label} {fault}. Noise that production lacks would look private. Call .eval() on the model, "
                f"or if production is like this too, {self.how_to_allow_randomness()}"
            )

    def public(self) -> Mapping[str, Any]:
        """Whoever holds the embeddings is assumed to hold the model too."""
        return {"encoder": self.encode}

    def encode(self, images: Tensor) -> Tensor:
        if self.meant_random() and not self.context.exported and not self._needs_batch(images):
            # In a call of its own, an image shares no draw with another.
            return torch.cat([self.outputs(image) for image in images.split(1)]).float()
        return self.outputs(images).float()

    def doubts(self, data: Examples) -> Sequence[str]:
        with torch.no_grad():
            return list(self._doubts(convention_trial.sample_of(data, self.context.seed)))

    def _doubts(self, sample: Examples) -> Iterator[str]:
        batch, rows = BATCH if on_host(self.context.device) else 8 * BATCH, sample.images
        first = self.outputs(rows[: fitting(batch)])
        if first.dtype == torch.float64 and _lost_in_float32(first):
            yield "float32 loses digits of the encoder's vectors: store them, and audit those with embeddings:file="
        twice = ((self.outputs(part.clone()).clone(), self.outputs(part)) for part in rows.batches(batch))
        if not self.meant_random() and any(determinism.differ(*pair) for pair in twice):
            yield f"the encoder is random on real images. If that is meant, {self.how_to_allow_randomness()}"
        if rows.kind != "images" or first.ndim != 2:
            return
        if others := convention_trial.better(self.outputs, self.untried(), sample, batch):
            best, *rest = others
            rivals = f" So it does with {' or with '.join(rest[:2])}." if rest else ""
            yield (
                f"the encoder may be fed wrongly: with {best} it tells far more ({others[best]}).{rivals} "
                + self.how_to_choose()
            )

    def _needs_batch(self, images: Tensor) -> bool:
        """Whether it reads the statistics of its batch, which a single image lacks."""

        def same_draws(inputs: Tensor) -> Tensor:
            with seeded(seed, inputs.device), torch.no_grad():
                return self.outputs(inputs.detach().clone())

        if (shape := images.shape[1:]) not in self._batched:
            inputs = determinism.trial_images(shape[-1]).to(images) if images.ndim == 4 else images[:4]
            seed = int(torch.randint(2**31, ()))
            first = same_draws(inputs)
            steady = not determinism.differ(first, same_draws(inputs))
            self._batched[shape] = steady and determinism.depends_on_batch(same_draws, inputs, first)
        return self._batched[shape]

    @cached_property
    def _batched(self) -> dict[torch.Size, bool]:
        return {}


def _lost_in_float32(values: Tensor) -> bool:
    """Whether the cast moves some coordinate by a noticeable share of how much it differs between images."""
    spread, error = values.std(0), (values.float() - values).abs().amax(0)
    return bool(((error > LOST_SHARE * spread) & (spread > 1e-14 * values.abs().amax(0))).any())
