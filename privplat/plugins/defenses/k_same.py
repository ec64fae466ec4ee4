"""k-Same (Newton, Sweeney and Malin 2005), drawing on the defender's images.

Which average an image gets still tells what it looks like, so this is not k-anonymity for the people released.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from privplat import Defense, Examples, InputError, hookimpl
from privplat.toolkit.linear import group_means


class KSame(Defense):
    """Release the nearest of some averages, each of at least k similar people from the defender's data."""

    name = "k-same"
    reads_labels = False

    k: Annotated[int, Field(ge=1)] = 10

    def fit(self, data: Examples) -> None:
        # One mean image for each person, so that k photos of one person never pass for k people.
        people = group_means(data.images[:], data.subjects)[np.unique(data.subjects, return_index=True)[1]]
        if len(people) < self.k:
            raise InputError(f"k is {self.k}, but the defender has only {len(people)} subjects")
        distances = torch.cdist(people.flatten(1), people.flatten(1))
        left, averages = torch.randperm(len(people)).to(people.device), []
        while len(left):
            size = self.k if len(left) >= 2 * self.k else len(left)
            chosen = torch.zeros_like(left, dtype=torch.bool)
            chosen[distances[left[0], left].argsort()[:size]] = True
            averages.append(people[left[chosen]].mean(0))
            left = left[~chosen]
        self.averages = torch.stack(averages)

    def release(self, images: Tensor) -> Tensor:
        return self.averages[torch.cdist(images.flatten(1).double(), self.averages.flatten(1).double()).argmin(1)]


@hookimpl
def privplat_defenses() -> list[type[Defense]]:
    return [KSame]
