"""For plugins that run a user's own network: its input convention, and checks that it can be audited."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from privplat.core.config.spec import Numbers
from privplat.core.encoders.base import OwnEncoder
from privplat.core.encoders.conventions import NAMED, USUAL, Convention
from privplat.core.encoders.determinism import MOST_REPEATS, differ, trial_images, unsteadiness
from privplat.core.interface.data import Task
from privplat.toolkit.backbones import outputs_of
from privplat.toolkit.batches import each

__all__ = [
    "MOST_REPEATS",
    "NAMED",
    "USUAL",
    "Convention",
    "Numbers",
    "OwnEncoder",
    "clean_codes",
    "gradient_fault",
    "trial_images",
    "unsteadiness",
]


def clean_codes(task: Task, encode: Callable[[Tensor], Tensor]) -> Tensor:
    """A public encoder's outputs for the attacker's images. They are often at hand, as its plain vectors."""
    images, plain = task.learn.images, task.learn_plain
    first = outputs_of(encode, images.take(np.arange(len(images))[:8]))
    if plain is not None and not differ(first, plain[:8]):
        return each(Tensor.detach, plain)
    return outputs_of(encode, images)


def gradient_fault(function: Callable[[Tensor], Tensor], images: Tensor) -> str | None:
    """Why the function's gradient cannot steer a search from these images, as a clause, or None if it can."""
    with torch.no_grad():
        function(images.clone())  # A function that is simply broken must fail its step.
    images = images.detach().requires_grad_()
    try:
        with torch.enable_grad():
            outputs = function(images.clone())
            # Unequal weights, since a softmax always sums to one.
            weights = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs)
            (gradient,) = torch.autograd.grad(outputs, images, weights)
    except (RuntimeError, TypeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or "alloc" in str(error).lower():
            raise
        return "gives no gradients, as when it detaches its input, or runs under no_grad or outside PyTorch"
    lengths = gradient.flatten(1).norm(dim=1)
    if (lengths.isfinite() & (lengths > 0)).any():
        return None
    if lengths.isfinite().all():
        return "gives gradients of zero, as when it rounds or thresholds its input or its output"
    return "gives gradients that are not finite"
