"""Where and how a step runs: seed, device, precision and progress."""

import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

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
    exported: bool = False
    """Whether it is to become a program, which can draw noise only by PyTorch's own operators."""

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
        system's cryptographic generator, so that nobody can draw it again.
        """
        if law not in ("normal", "laplace", "gumbel"):
            raise ContractError(f"context.noise() draws normal, laplace or gumbel noise, not {law!r}")
        if self.exported:
            return _torch_noise(like, law)
        if self.generators is None:
            return _secret_noise(like.shape, law).to(like)
        if len(self.generators) != len(like):
            raise ContractError("context.noise() needs a tensor with one row for each image of the batch")
        draws = [getattr(one, law)(size=like.shape[1:]) for one in self.generators]
        return torch.from_numpy(np.stack(draws)).to(like)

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


def _secret_noise(shape: torch.Size, law: str) -> torch.Tensor:
    """The law's quantiles at uniform draws from the operating system. NumPy's generators can be predicted."""
    bits = np.frombuffer(os.urandom(8 * shape.numel()), np.uint64) >> 12
    uniform = torch.from_numpy((bits + 0.5) / 2**52).view(shape)  # Symmetric, and never 0 or 1.
    return torch.special.ndtri(uniform) if law == "normal" else _quantiles(uniform, law)


def _torch_noise(like: torch.Tensor, law: str) -> torch.Tensor:
    if law == "normal":
        return torch.randn_like(like.float()).to(like)
    return _quantiles(torch.rand_like(like.float()).clamp(2**-24, 1 - 2**-24), law).to(like)


def _quantiles(uniform: torch.Tensor, law: str) -> torch.Tensor:
    if law == "laplace":
        return (0.5 - uniform).sign() * (2 * uniform.minimum(1 - uniform)).log()
    return -(-uniform.log()).log()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        usable = usable_gpus() if torch.cuda.is_available() else []
        return torch.device("cpu" if not usable else "cuda" if usable[0] == 0 else f"cuda:{usable[0]}")
    device = torch.device(name)
    if device.type == "cuda":
        if (index := device.index or 0) >= (count := torch.cuda.device_count()):
            raise InputError(f"device {name}: PyTorch finds {count} CUDA devices. Use --device cpu")
        if not _has_kernels(index):
            major, minor = torch.cuda.get_device_capability(index)
            raise InputError(
                f"device {name}: this build of PyTorch has no kernels for a card of capability {major}.{minor}, only "
                f"for {', '.join(torch.cuda.get_arch_list())}. Install a build that has, or use --device cpu"
            )
    return device


def usable_gpus() -> list[int]:
    return [index for index in range(torch.cuda.device_count()) if _has_kernels(index)]


def _has_kernels(index: int) -> bool:
    """Running one to find out would take the card's memory from the workers. AMD's builds list other names."""
    builds = re.findall(r"(sm|compute)_(\d+)(\d)(a?)", " ".join(torch.cuda.get_arch_list()))
    card = torch.cuda.get_device_capability(index)

    def runs(kind: str, built: tuple[int, int], only_there: str) -> bool:
        # Machine code runs on later cards of its generation. The driver compiles PTX (`compute`) for any later one.
        return built == card if only_there else built <= card and (kind == "compute" or built[0] == card[0])

    return not builds or any(runs(kind, (int(major), int(minor)), only) for kind, major, minor, only in builds)


def choose_precision(name: str, device: torch.device) -> str:
    """bf16 only where the hardware has it: emulated, it is slower than fp32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


@contextmanager
def true_fp32() -> Iterator[None]:
    """TF32, which CUDA's convolutions use by default, has 10 bits of mantissa: too few to judge a perturbation by.

    PyTorch has an old and a new set of switches, and refuses to read the old while the two disagree. So both are set.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    operations = [backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    with ExitStack() as undo:
        # Parents first: until they are cleared, a switch that inherits reports their value as its own.
        for switch in [backends, cudnn, *operations]:
            undo.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = "none"
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        undo.callback(setattr, cudnn, "allow_tf32", _refuses(lambda: cudnn.allow_tf32))
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for switch in operations:
            switch.fp32_precision = "ieee"
        yield


def _refuses(read: Callable[[], object]) -> bool:
    """With the new switches cleared, an old one disagrees with them exactly if it is on."""
    try:
        return bool(read())
    except RuntimeError:
        return True
