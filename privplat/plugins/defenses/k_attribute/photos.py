"""The search for a perturbation that holds on a real photo, through saving, detecting, cropping and shrinking."""

from collections.abc import Callable

import torch
from torch import Tensor

from privplat.plugins.defenses.k_attribute.goal import Goal, identity_distance
from privplat.plugins.defenses.k_attribute.search import IDENTITY_WEIGHT, Models

STEPS = 60
TARGET_SLACK = 3.0
"""The slack that steps aim for in every view. It grows with each attempt, and half of it is enough to stop."""
STRIDE, LONGEST_STEP, MOMENTUM = 0.7, 0.3, 0.5
LARGEST_CHANGE = 24 / 255
CLEAN_STEPS = 2


def perturb(
    goal: Goal,
    models: Models,
    drift: float,
    original: Tensor,
    views: Callable[[Tensor], tuple[Tensor, Tensor]],
    change: Tensor,
    attempt: int,
) -> Tensor:
    """Step along the gradient of a squared hinge over all views, until fresh ones meet the goal twice in a row."""
    with torch.no_grad():
        answers = goal.answers(models.judge(original))
    wanted, velocity, clean_steps = TARGET_SLACK * (1 + attempt / 2), torch.zeros_like(change), 0
    longest = LONGEST_STEP * change.shape[-1] / 96
    for _ in range(STEPS):
        seen, unchanged = views(change := change.detach().requires_grad_())
        slack = goal.slack(models.classify(seen), answers.expand(len(seen), -1))
        if models.embed is not None:
            drift_left = 0.9 * drift - identity_distance(models.embed(seen), models.embed(unchanged))
            slack = torch.column_stack([slack, wanted / 2 + IDENTITY_WEIGHT * drift_left])
        clean_steps = clean_steps + 1 if slack.min() > wanted / 2 else 0
        if clean_steps == CLEAN_STEPS:
            break
        if clean_steps:
            continue
        lacking = (wanted - slack.detach()).clamp(min=0)
        weights = lacking / lacking.sum()
        (gradient,) = torch.autograd.grad((weights * slack).sum(), change)
        length = gradient.norm().clamp(min=1e-12)
        velocity = (
            MOMENTUM * velocity + (STRIDE * (weights * lacking).sum() / length).clamp(max=longest) * gradient / length
        )
        change = (change.detach() + velocity).clamp(-LARGEST_CHANGE, LARGEST_CHANGE)
    return change.detach()
