"""Checks that a plugin comes back whole from its saved state. A network that lost its weights would look private."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.spatial.distance import pdist, squareform
from torch import Tensor, nn

from privplat.core.interface import memory
from privplat.core.interface.context import Context, seeded
from privplat.core.interface.fittable import Fittable
from privplat.core.interface.sources import Array
from privplat.core.interface.structures import UnsavedError
from privplat.errors import ContractError, describe

F = TypeVar("F", bound=Fittable)

DRAWS, SHUFFLES = 16, 100_000
"""For noise that no seed controls. A sound plugin fails once in about `SHUFFLES` fits."""


def require_whole(fitted: F, restore: Callable[[Context], F], output: Callable[[F], Array]) -> None:
    """`output` gives an instance's rows for a few fixed inputs."""
    context = fitted.context

    def quiet(seed: int) -> Context:
        return replace(context, seed=seed, progress=lambda share: None, curves={})

    def restored(offset: int) -> F:
        # Each step loads under a seed of its own. Under the fit's, a network that is built anew could pass.
        with seeded(context.seed ^ offset, context.device):
            return restore(quiet(context.seed ^ offset))

    def draw(plugin: F) -> Array:
        plugin.context = quiet(context.seed ^ 3)
        with seeded(plugin.context.seed, context.device):
            return output(plugin)

    def attempt(plugin: F) -> Array | Exception:
        try:
            return draw(plugin)
        except Exception as error:
            if memory.ran_out(error):
                raise
            return error

    twin = restored(1)
    if not any(network.training for network in _networks(twin)):
        for network in _networks(fitted):  # `fit` may leave it to `load` to switch dropout off.
            network.eval()
    if _same(fitted, twin, set()):
        return
    if isinstance(expected := attempt(fitted), Exception):  # Only `load` makes it ready, so two loads must agree.
        fitted = restored(2)
        if isinstance(expected := attempt(fitted), Exception):
            return  # The step that uses it reports that.
    if isinstance(found := attempt(twin), UnsavedError):
        raise found
    if isinstance(found, Exception):
        raise _lost(f"fails ({describe(found)})") from found
    if _close(expected, found):
        return
    # Noise from a generator of its own makes single outputs differ, so it takes many to tell.
    if expected.shape != found.shape or _told_apart(*([draw(one) for _ in range(DRAWS)] for one in (fitted, twin))):
        raise _lost("gives other outputs")


def _lost(how: str) -> ContractError:
    return ContractError(
        f"saved and loaded again, it {how}, unlike the instance that was fitted. state() must return all that fit() "
        "learned, and load() must put all of it back: for a network, call load_state_dict() and eval()"
    )


def _networks(value: Any) -> list[nn.Module]:
    if isinstance(value, Fittable):
        value = {name: part for name, part in vars(value).items() if name != "models"}
    if isinstance(value, dict | list | tuple):
        return [one for part in (value.values() if isinstance(value, dict) else value) for one in _networks(part)]
    return [value] if isinstance(value, nn.Module) else []


def _same(one: Any, other: Any, seen: set[tuple[int, int]]) -> bool:
    """Whether they hold the same values, which spares running them. An object of an unknown kind counts as changed."""
    if one is other or isinstance(one, Context) or (id(one), id(other)) in seen:
        return True
    if type(one) is not type(other):
        return False
    seen.add((id(one), id(other)))
    if isinstance(one, Tensor):
        return (one.device, one.dtype) == (other.device, other.dtype) and torch.equal(one, other)
    if isinstance(one, np.ndarray):
        return np.array_equal(one, other)
    if isinstance(one, Fittable | nn.Module):
        return _same(vars(one), vars(other), seen)
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key], seen) for key in one)
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(_same(*pair, seen) for pair in zip(one, other, strict=True))
    return isinstance(one, str | int | float | set | os.PathLike) and one == other


def _close(expected: Array, found: Array) -> bool:
    """Up to rounding: one level of an 8-bit image, or a hundredth of what a coordinate varies between rows."""
    slack = 1 if expected.dtype == np.uint8 else 1e-2 * expected.std(0) + 1e-5 * np.abs(expected).max()
    return expected.shape == found.shape and bool((np.abs(expected.astype(float) - found) <= slack).all())


def _told_apart(ours: list[Array], theirs: list[Array]) -> bool:
    """The energy test (Székely and Rizzo): no shuffle of the draws into two groups parts them as well as the truth."""
    draws = np.stack(ours + theirs).reshape(2 * DRAWS, -1).astype(float)
    draws = (draws - draws.mean(0)) / (draws.std(0) + 1e-30)
    distances = pdist(draws)
    truth = np.repeat([1.0, -1.0], DRAWS)
    groups = np.vstack([truth, np.random.default_rng(0).permuted(np.tile(truth, (SHUFFLES, 1)), axis=1)])
    energy = -((groups @ squareform(distances)) * groups).sum(1)
    return bool(energy[0] > energy[1:].max() + 1e-9 * distances.max())
