"""The paper's optimiser: Adam on Eq. 7 or 11, inside a tanh box."""

from collections.abc import Callable

import torch
from torch import Tensor

from privplat.plugins.defenses.k_attribute.goal import Goal, Network, identity_distance

RATE = 0.01
STEPS_BETWEEN_CHECKS = 20
PATIENCE = 500
"""An image is left once this many steps have not lowered its loss, as in Carlini and Wagner's code."""


def optimise(
    images: Tensor, goal: Goal, classify: Network, embed: Network | None, steps: int, progress: Callable[[float], None]
) -> Tensor:
    """For each 8-bit image, the nearest 8-bit iterate that met the goal, or else the last."""
    with torch.no_grad():
        answers = goal.answers(classify(images))
        identities = None if embed is None else embed(images)
    # Eq. 3 as printed does not give the image back at w = 0. This start, Carlini and Wagner's, does.
    start = ((2 * images - 1) * (1 - 1e-6)).atanh()
    w = torch.zeros_like(images, requires_grad=True)
    adam = torch.optim.Adam([w], RATE)
    result, nearest = images.clone(), torch.full((len(images),), torch.inf, device=images.device)
    lowest, improved = nearest.clone(), torch.zeros_like(nearest)
    active = torch.arange(len(images), device=images.device)
    for step in range(1, steps + 1):
        perturbed = ((start[active] + w[active]).tanh() + 1) / 2
        loss = goal.hinge(classify(perturbed), answers[active]) + _squared(perturbed - images[active])
        if embed is not None and identities is not None:
            loss = loss + identity_distance(embed(perturbed), identities[active])
        adam.zero_grad()
        loss.sum().backward()
        adam.step()
        if step % STEPS_BETWEEN_CHECKS and step < steps:
            continue
        with torch.no_grad():
            rounded = (perturbed * 255).round() / 255
            distance = _squared(rounded - images[active]).where(goal.met(classify(rounded), answers[active]), torch.inf)
            better = distance <= nearest[active]
            result[active[better]], nearest[active[better]] = rounded[better], distance[better]
            lower = loss < lowest[active] - 1e-4 * loss.abs()
            lowest[active[lower]], improved[active[lower]] = loss[lower], step
            active = active[step - improved[active] < PATIENCE]
        progress(max(step / steps, 1 - len(active) / len(images)))
        if not len(active):
            break
    return result


def _squared(difference: Tensor) -> Tensor:
    return difference.square().flatten(1).sum(1)
