"""Where and how a step runs: seed, device, precision and progress."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np
import torch

from privplat.errors import ContractError, InputError

T = TypeVar("T")


@dataclass
class Context:
    """What the platform tells a running plugin. Every plugin has one as `self.context`."""

    seed: int = 0
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "fp32"
    progress: Callable[[float], None] = lambda share: None
    curves: dict[str, list[float]] = field(default_factory=dict)
    generators: Sequence[np.random.Generator] | None = None
    """In a study, one for each image of the batch that is being released."""

    @property
    def dtype(self) -> torch.dtype:
        """The type to train in. Releases and scores never use less than float32."""
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16", cache_enabled=False)

    def track(self, items: Sequence[T]) -> Iterator[T]:
        """Iterate, and show the user how far the loop has come."""
        for done, item in enumerate(items):
            self.progress(done / len(items))
            yield item

    def noise(self, like: torch.Tensor, law: Literal["normal", "laplace", "gumbel"] = "normal") -> torch.Tensor:
        """Fresh noise of scale 1 for each image of a release.

        In a study it derives from the seed and the image, whatever the batch. Otherwise it comes from the operating
        system, so that nobody can draw it again.
        """
        generators = [np.random.default_rng()] * len(like) if self.generators is None else self.generators
        if len(generators) != len(like):
            raise ContractError("context.noise() needs a tensor with one row for each image of the batch")
        return torch.from_numpy(np.stack([getattr(one, law)(size=like.shape[1:]) for one in generators])).to(like)

    def record(self, curve: str, value: float) -> None:
        """Add a point to a training curve, which is stored with the step."""
        self.curves.setdefault(curve, []).append(float(value))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which plugins tend to use, and give the caller's state back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    cuda = device.type == "cuda"
    with torch.cuda.device(device) if cuda else nullcontext(), torch.random.fork_rng([device] if cuda else []):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


@contextmanager
def true_fp32() -> Iterator[None]:
    """By default CUDA convolves fp32 with 10 bits of mantissa, too few to judge a perturbation by."""
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = before


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device {name}: PyTorch finds {torch.cuda.device_count()} CUDA devices. Use --device cpu")
    return device


def choose_precision(name: str, device: torch.device) -> str:
    """bf16 only where the hardware has it: emulated, it is slower than fp32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"
