"""Finds out, by running it again, whether a function of images gives each image one answer."""

import random
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

Function = Callable[[Tensor], Tensor]

REPEATS, MOST_REPEATS = 2, 400
"""The latter for a function that draws random numbers. A drop in 2% of calls then escapes once in 3,000 times."""
ROUNDING = 1e-4
BATCH_EFFECT = 0.05
"""Of the distance between two images' answers. Quantising by the batch's range has a smaller effect."""


def trial_images(side: int, count: int = 4) -> Tensor:
    """Made-up images, from dark to light, for when no data is at hand yet."""
    generator = torch.Generator().manual_seed(0)
    blobs = F.interpolate(torch.rand(count, 3, 5, 5, generator=generator), side, mode="bilinear")
    grain = torch.rand(count, 3, side, side, generator=generator)
    return (0.8 * blobs + 0.2 * grain) ** torch.linspace(2, 0.5, count).view(-1, 1, 1, 1)


@torch.no_grad()
def unsteadiness(function: Function, inputs: Tensor, repeats: int = REPEATS) -> str | None:
    """What is wrong, as a clause, or None if each input always gets the same answer."""
    before = _generators(inputs.device)
    first = function(inputs.clone()).clone()
    # A rare drop seldom shows, but its coin is tossed in every call. A toss alone proves nothing: it may go unused.
    for _ in range(repeats if _generators(inputs.device) == before else MOST_REPEATS):
        if differ(first, function(inputs.clone())):
            return "gives different answers for the same image, as dropout or stochastic depth does in training mode"
    if depends_on_batch(function, inputs, first):
        return "gives an image an answer that depends on its batch, as batch norm does in training mode"
    return None


def differ(first: Tensor, second: Tensor) -> bool:
    """By more than the rounding in which two runs on a GPU can differ."""
    if first.shape != second.shape:
        return True
    first, second = (one.reshape(len(one), -1).double() for one in (first, second))
    size = first.abs().amax(0) + first.square().mean().sqrt()
    # What was computed in half precision is that coarse, whatever it was cast to.
    coarse = [torch.finfo(kind).eps for kind in (torch.half, torch.bfloat16) if (first.to(kind) == first).all()]
    return bool(((first - second).abs() > max([ROUNDING, *coarse]) * size).any())


def depends_on_batch(function: Function, inputs: Tensor, answers: Tensor) -> bool:
    """Whether the first and the last input get other answers among copies of themselves."""
    for row in (0, len(inputs) - 1):
        alone = function(inputs[[row] * len(inputs)])[row].double()
        apart = (answers.double() - answers[row].double()).norm() / max(1, len(inputs) - 1) ** 0.5
        moved = (alone - answers[row].double()).norm()
        if moved > BATCH_EFFECT * apart and differ(answers[row][None], alone[None]):
            return True
    return False


def _generators(device: torch.device) -> list[object]:
    """The states of the global generators."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return [random.getstate(), [np.asarray(part).tobytes() for part in np.random.get_state()], *map(_bytes, states)]


def _bytes(state: Tensor) -> bytes:
    return state.numpy().tobytes()
