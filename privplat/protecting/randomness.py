"""Finds the random numbers that a defense draws, by watching the generators. Its outputs could agree by luck."""

import gc
import json
import os
import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from privplat.core.interface.context import Context
from privplat.core.steps.defense import LoadedChain


class Draws(TorchFunctionMode):
    """Keeps what is drawn from PyTorch's own generator, in order."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Tensor] = []

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        before, result = torch.get_rng_state(), function(*args, **kwargs or {})
        if not torch.equal(before, torch.get_rng_state()):
            self.values.append(result.clone())
        return result


def foreign_noise(chain: LoadedChain, images: Tensor) -> str | None:
    """What a release draws from that a program could not. The chain must have released before, which may set it up."""
    found: list[str] = []

    class Watched(Context):
        def __getattribute__(self, name: str) -> Any:
            if name == "seed":
                found.append("context.seed")
            return super().__getattribute__(name)

    class OwnGenerators(TorchFunctionMode):
        def __torch_function__(
            self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if any(isinstance(one, torch.Generator) for one in (*args, *(kwargs or {}).values())):
                found.append("a generator of PyTorch")
            return function(*args, **kwargs or {})

    def profile(frame: Any, event: str, function: Any) -> None:
        # `secrets`, and every generator that is given no seed, call one of these.
        if event == "c_call" and function in (os.urandom, getattr(os, "getrandom", None)):
            found.append("the operating system")

    kinds = (random.Random, np.random.BitGenerator)
    generators = [one for one in gc.get_objects() if issubclass(type(one), kinds)]
    before, profiler = _states(generators), sys.getprofile()
    chain.context.__class__ = Watched
    sys.setprofile(profile)
    try:
        with OwnGenerators():
            chain.release(images)
    finally:
        sys.setprofile(profiler)
        chain.context.__class__ = Context
    found += [name for (name, old), (_, new) in zip(before, _states(generators), strict=True) if old != new]
    return found[0] if found else None


def _states(generators: list[Any]) -> list[tuple[str, object]]:
    states: list[tuple[str, object]] = []
    for one in generators:
        if isinstance(one, np.random.BitGenerator):
            states.append(("a generator of NumPy", json.dumps(one.state, default=np.ndarray.tolist)))
        elif not isinstance(one, random.SystemRandom):
            states.append(("a generator of Python", one.getstate()))
    return states
